"""The default engine: Silero VAD, Whisper, a chat model and Piper, one after another."""
