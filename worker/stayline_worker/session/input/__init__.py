"""What comes in: the caller's turns, their detection, edits to items, and a streaming engine's feed."""
