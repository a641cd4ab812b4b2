"""DeepSpeech2 (Amodei et al., 2016): convolutions and bidirectional recurrence, trained by CTC."""
