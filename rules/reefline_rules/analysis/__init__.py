"""What a conversation's blocks and steps hold."""
