"""Each stage beside its baseline, in the same run: `python -m benchmarks`."""
