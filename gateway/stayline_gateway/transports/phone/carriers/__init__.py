"""Each carrier's own wire: its webhooks, its stream, and its API for placing calls."""
