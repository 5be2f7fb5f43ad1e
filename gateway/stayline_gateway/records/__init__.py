"""What remains of a call: its record, and the chores that take it to an archive, a webhook and a trace."""
