"""The start of an outbound call: who has answered it, and what is said to a machine."""
