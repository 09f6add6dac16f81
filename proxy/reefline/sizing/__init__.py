"""How large a request is, and how large it may be."""
