"""Keeps MLflow's runs up to date with the store."""
