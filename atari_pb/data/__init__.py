"""Getting transitions, storing them as slices and sampling them."""
