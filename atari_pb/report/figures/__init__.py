"""One file for each figure, or family of figures. `contents.py` finds every file here."""
