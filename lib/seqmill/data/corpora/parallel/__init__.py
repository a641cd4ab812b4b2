"""Formats whose items are sentence pairs."""
