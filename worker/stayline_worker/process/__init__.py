"""A worker as a process: how it starts and stops, and its port for probes."""
