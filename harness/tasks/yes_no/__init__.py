"""Questions whose label is Yes or No."""
