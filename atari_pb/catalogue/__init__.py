"""Names and facts: games, methods and the paper's numbers. Loads no torch."""
