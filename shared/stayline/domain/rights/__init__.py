"""What a caller without an API key may see and do: in a locked session, and with the operator's tools."""
