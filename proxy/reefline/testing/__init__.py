"""Help for tests. pytest imports this in every project, so it stays empty."""
