"""From YAML, scales and overrides to checked settings. Loads no torch."""
