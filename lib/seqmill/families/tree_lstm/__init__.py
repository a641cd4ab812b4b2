"""The binary Tree-LSTM of TensorFlow Fold, which labels every node of a tree."""
