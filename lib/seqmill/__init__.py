"""seqmill: from raw corpora to a scored comparison of sequence models."""
