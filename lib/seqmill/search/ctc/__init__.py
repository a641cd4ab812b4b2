"""Greedy and prefix search over a CTC model's frames."""
