"""Drawing helpers. Building the DAG imports this package, so it loads Matplotlib, NumPy and pandas only on use."""
