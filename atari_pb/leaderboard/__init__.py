"""Self-contained result files, and the baseline results that ship with the package."""
