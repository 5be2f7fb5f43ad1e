"""Numbers, dates, times and addresses in English speech: how they are written, and which of them a text mentions."""
