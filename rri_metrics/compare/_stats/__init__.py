"""Arrays in, estimates and intervals out. No pandas, and no wording."""
