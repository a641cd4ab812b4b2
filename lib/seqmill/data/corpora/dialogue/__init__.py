"""Formats whose items are conversations."""
