"""Tables, plots and the report. They show results, and calculate no statistics."""
