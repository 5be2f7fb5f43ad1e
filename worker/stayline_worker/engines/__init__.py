"""The engines that come with Stayline. Each only composes `models`."""
