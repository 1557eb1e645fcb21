"""One thin script per rule."""
