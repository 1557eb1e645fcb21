"""Load YAML, scales and overrides into validated settings. This package does not import torch."""
