"""What users' stores hold by field name."""
