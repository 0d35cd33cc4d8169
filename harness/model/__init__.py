"""Models as the driver sees them: their kinds, files and answers."""
