"""The values that callers give and tools take: what kind each is, how it is dictated, and which a text mentions."""
