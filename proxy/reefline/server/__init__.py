"""Listening, access, and Reefline's own pages."""
