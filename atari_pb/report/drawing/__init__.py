"""Drawing helpers. Building the DAG does not import them, since most load Matplotlib, NumPy or pandas."""
