"""OpenAI's Live API: audio both ways all the time, and no turns on the wire."""
