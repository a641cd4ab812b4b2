"""Encoded data: the arrays that a model reads, on disk and in batches."""
