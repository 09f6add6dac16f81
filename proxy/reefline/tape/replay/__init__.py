"""Answers requests from a tape, with no upstream."""
