"""The commands that look at a deployment or an engine."""
