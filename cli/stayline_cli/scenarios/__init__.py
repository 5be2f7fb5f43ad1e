"""`stayline test`: scenarios that a caller plays against any Realtime server. Begin reading at `run.py`."""
