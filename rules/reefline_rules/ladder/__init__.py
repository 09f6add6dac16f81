"""Choosing what to cut, from the mildest measure to the hardest."""
