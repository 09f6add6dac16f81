"""Writing records, and the reports and metrics that are made of them."""
