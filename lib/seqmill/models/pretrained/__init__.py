"""transformers' networks as models for the trainer."""
