"""Decides whether a request is one that a tape holds."""
