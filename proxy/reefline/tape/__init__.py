"""Tapes: recording an agent's exchanges, and replaying them offline. The server's way in is `deck`."""
