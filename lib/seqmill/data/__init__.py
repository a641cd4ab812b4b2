"""Corpora, text and audio, and the views that turn an item into arrays. No model is known here."""
