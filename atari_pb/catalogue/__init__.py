"""Names and facts: the methods, and the paper's numbers. Loads no torch."""

from pathlib import Path

PUBLISHED = Path(__file__).parent / "published"
PROTOCOLS = Path(__file__).parent / "protocols"
"""The folder of the protocols of the scales that have a version."""
