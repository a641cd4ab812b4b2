"""A pretrained model's files and its tokenizer."""
