"""The vocabulary that every process shares: commands, events, settings, items, errors and limits."""
