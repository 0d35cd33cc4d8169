"""Builds conflict benchmarks from labelled clips, and checks question files."""
