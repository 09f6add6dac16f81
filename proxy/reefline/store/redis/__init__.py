"""The store in Valkey or Redis."""
