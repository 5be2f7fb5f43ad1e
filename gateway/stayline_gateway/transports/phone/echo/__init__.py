"""Takes the echo of our own voice out of a caller's audio, without I/O or a clock. Begin at `canceller`."""
