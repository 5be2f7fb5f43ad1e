"""The worker: it owns sessions, runs their core against an engine, and commits what they say."""
