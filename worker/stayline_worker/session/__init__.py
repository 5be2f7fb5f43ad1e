"""The session core: a state machine with no I/O and no clock. `core.py` explains how its parts fit."""
