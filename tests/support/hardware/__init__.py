"""Scripted hardware."""
