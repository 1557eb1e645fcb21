"""Networks, and the encoder file."""
