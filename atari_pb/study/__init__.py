"""Turn settings into jobs and file paths. This package does not import torch."""
