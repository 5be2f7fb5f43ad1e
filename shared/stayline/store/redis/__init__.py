"""The way to Redis: its address, connections, key names, batched writes and multiplexed reads."""
