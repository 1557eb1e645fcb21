"""Loading user-supplied code, and detecting when it has changed."""
