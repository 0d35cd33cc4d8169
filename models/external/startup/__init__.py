"""This folder leads a model's PYTHONPATH, so it must hold no other module."""
