"""Data, scoring, the store and the gate. Nothing here imports torch."""
