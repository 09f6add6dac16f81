"""Where requests go, and the connections that take them there."""
