"""The store in a state folder."""
