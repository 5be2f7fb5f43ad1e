"""How a worker finds an engine, checks that it keeps the contract, and asks it about settings."""
