"""Typed, hashable descriptions of settings and jobs. This package does not import torch."""
