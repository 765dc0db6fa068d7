"""One thin Metric per question. Import them from `rri_metrics`."""
