"""Checking and decoding clips."""
