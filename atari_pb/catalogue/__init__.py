"""Static tables of the built-in methods, backbones and layouts, and the paper's numbers. They do not need torch."""

from pathlib import Path

PUBLISHED = Path(__file__).parent / "published"
PROTOCOLS = Path(__file__).parent / "protocols"
"""The folder that stores the fixed protocol of each versioned scale."""
ENCODERS = Path(__file__).parent / "encoders"
"""The folder of the open benchmark's encoders, with the file names that pre-training gave them."""
