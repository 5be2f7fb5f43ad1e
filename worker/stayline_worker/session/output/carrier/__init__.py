"""What a phone call's session has its carrier do: press keys, or transfer the caller."""
