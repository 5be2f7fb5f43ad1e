"""One call in Redis: the parties' attachments to it, a worker's ownership of it, its logs, and its record."""
