"""Viterbi search in a graph of lexicon and language model, as in Kaldi."""
