"""One module for each agent that `reefline run` knows by name."""
