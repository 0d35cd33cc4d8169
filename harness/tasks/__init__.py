"""One module or folder per task, with its reading, metrics, tables and findings."""
