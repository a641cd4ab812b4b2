"""The networks: whole models, and the encoders, heads and layers that they are made of."""
