"""The text that takes the place of what is cut."""
