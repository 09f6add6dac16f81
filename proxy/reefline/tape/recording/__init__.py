"""Writes what goes through the pipeline to a tape."""
