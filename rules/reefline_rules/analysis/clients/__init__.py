"""What agents write into a conversation, and how to tell it from what a person writes. Mostly tables."""
