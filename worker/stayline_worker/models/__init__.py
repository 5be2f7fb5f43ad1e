"""The models, by their stage in a call. Each stage has a local form and a remote one."""
