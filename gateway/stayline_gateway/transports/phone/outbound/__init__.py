"""The calls that we place. Begin at `dialer`."""
