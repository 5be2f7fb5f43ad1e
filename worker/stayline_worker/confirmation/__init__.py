"""The rules for reading a tool call back, as plain functions: which calls, in what words, and what an answer means.

The call that waits for its yes is state of the session core, in `session/output/pending_call.py`.
"""
