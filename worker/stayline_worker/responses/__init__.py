"""A worker's side of the Responses API."""
