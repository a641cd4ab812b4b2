"""Trained models: their folders, and loading, combining and tuning them."""
