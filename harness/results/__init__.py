"""Tasks, metrics, results and the gate."""
