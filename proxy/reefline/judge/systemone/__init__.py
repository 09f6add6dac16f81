"""Talking to any `/v1/systemone` server: the client, what is known of each server, and the daily cap."""
