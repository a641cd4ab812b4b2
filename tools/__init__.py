"""Generators of checked-in files. `make reference` runs them."""
