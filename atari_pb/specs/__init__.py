"""What is asked for, typed and hashable. Loads no torch."""
