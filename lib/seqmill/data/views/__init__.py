"""A view turns one side of an item into arrays. `view.py` has their base class."""
