"""Questions, data sets, and the reading of tables and answers."""
