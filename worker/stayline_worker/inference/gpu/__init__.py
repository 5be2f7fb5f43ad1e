"""Which GPU a model can run on, and why not. Begin at `choice`."""
