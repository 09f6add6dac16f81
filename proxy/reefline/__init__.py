"""Reefline: a proxy that keeps an agent's requests inside its model's context window."""

__version__ = "0.1.0"
