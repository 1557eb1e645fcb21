"""One file for each table, or family of tables. `contents.py` finds every file here."""
