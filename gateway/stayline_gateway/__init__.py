"""The gateway, which clients connect to. It keeps no state that another gateway would need to go on with a call."""
