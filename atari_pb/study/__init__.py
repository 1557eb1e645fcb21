"""Typed settings, and the files that follow from them. Loads no torch."""
