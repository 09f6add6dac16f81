"""Finding a stored plan, and writing it into a body."""
