"""Runs the jobs of the Responses API."""
