"""Showing what the store holds: readable links, tables and MLflow."""
