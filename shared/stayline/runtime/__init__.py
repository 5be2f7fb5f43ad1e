"""What every process needs from its machine: logs, tasks, sockets, URLs, and a way to start."""
