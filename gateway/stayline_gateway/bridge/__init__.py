"""Between a client and the store: opens or resumes a call, writes its input and relays its output."""
