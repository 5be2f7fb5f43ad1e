"""One call in Redis: a gateway's attachment to it, a worker's ownership of it, and its output log."""
