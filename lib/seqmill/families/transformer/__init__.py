"""A pre-norm Transformer for translation, with a softmax or an HMM-factorised output."""
