"""What training and decoding share: the model's interface, dropout, weights and devices."""
