"""One request, from its arrival to its record in the journal."""
