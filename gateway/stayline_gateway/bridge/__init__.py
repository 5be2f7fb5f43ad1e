"""Between any `Transport` and the store: opens or resumes a call, writes input, relays output. Start at `serve.py`."""
