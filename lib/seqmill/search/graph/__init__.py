"""Kaldi's TDNN+LSTM, trained by flat-start lattice-free MMI (Hadian et al., 2018)."""
