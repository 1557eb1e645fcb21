"""Getting transitions, storing them as slices (files of one game's consecutive transitions), and sampling them."""
