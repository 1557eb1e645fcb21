"""Measurements of speed and memory: `python -m benchmarks`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
