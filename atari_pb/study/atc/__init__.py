"""The ATC paper's three studies."""
