"""The wires on which a call can come, one folder each: a `Transport`, and routes that give it to `serve_call`."""
