"""Errors, files, text, progress, options and the registry."""
