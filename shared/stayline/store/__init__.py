"""Everything that touches Redis. The store moves bytes and numbers, and knows no protocol."""
