"""Score files as one table."""
