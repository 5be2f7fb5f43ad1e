"""The jobs behind the routes under /v1/audio."""
