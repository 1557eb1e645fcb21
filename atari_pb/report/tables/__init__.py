"""One file for each table, or family of tables. `contents.py` lists them."""
