"""Fine-tuning and playing."""
