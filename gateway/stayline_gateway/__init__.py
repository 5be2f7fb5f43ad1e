"""The gateway: sockets and HTTP routes. It holds nothing that another gateway would need."""
