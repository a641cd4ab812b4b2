"""A head gives a loss for an encoder's states, and scores for a search."""
