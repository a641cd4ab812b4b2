"""Searches by transformers' own `generate`."""
