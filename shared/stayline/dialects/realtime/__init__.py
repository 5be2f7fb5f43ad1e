"""OpenAI Realtime, GA and beta."""
