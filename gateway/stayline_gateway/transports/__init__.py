"""The wires on which a call can come. Each gives the bridge a `Transport`."""
