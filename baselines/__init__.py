"""Stored results of the built-in models."""
