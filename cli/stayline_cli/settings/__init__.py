"""The flags, and the environment that can stand in for them."""
