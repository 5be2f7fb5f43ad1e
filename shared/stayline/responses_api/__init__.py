"""OpenAI's Responses API: what a gateway and a worker must both understand of it."""
