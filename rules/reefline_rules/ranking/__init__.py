"""Which lines and names are most worth their room."""
