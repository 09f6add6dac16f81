"""Listening, access, and Reefline's own pages."""

TOKEN_HEADER = "X-Reefline-Token"
