"""Ways of learning a policy."""
