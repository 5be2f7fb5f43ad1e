"""A caller's camera or shared screen: from RTP packets to the few pictures that a call needs. Begin at `receiver`."""
