"""Destinations for named values: dashboards, a file of JSON lines, and the terminal."""
