"""Quicker ways to compute what the stock layers do. Each changes a result only by rounding."""
