"""Formats whose items are utterances."""
