"""Aggregates, intervals and correlations of scores."""
