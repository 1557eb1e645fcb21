"""The public Python API. Its calls leave the caller's global state unchanged, and never exit the process."""
