"""What Reefline would have done to conversations that have already happened."""
