"""One file for each figure, or family of figures. `contents.py` lists them."""
