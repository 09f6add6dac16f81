"""Small helpers that know nothing of requests."""
