"""Loading what a user brings, and knowing when it has changed."""
