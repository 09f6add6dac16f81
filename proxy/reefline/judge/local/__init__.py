"""Laya on this machine: its child process, the server inside it, and one child for several workers."""
