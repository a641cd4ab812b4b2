"""Pretrained models from the transformers library, as they are or fine-tuned."""
