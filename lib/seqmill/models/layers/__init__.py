"""The layers of encoders, heads and whole models."""
