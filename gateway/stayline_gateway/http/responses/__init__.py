"""A gateway's side of the Responses API."""
