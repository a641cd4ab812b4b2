"""Labelled sentences, with or without their parse trees."""
