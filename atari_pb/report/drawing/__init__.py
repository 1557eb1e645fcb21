"""What figures and tables are drawn with. Planning imports it, so Matplotlib, NumPy and pandas are imported on use."""
