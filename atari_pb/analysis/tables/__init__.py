"""Tables, and writing them as CSV and LaTeX."""
