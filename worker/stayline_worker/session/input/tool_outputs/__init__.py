"""The outputs of tool calls, on their way to a model that waits for them."""
