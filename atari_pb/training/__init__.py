"""The pre-training loop and what every training loop shares."""
