"""From checked variants to the graph of hashed jobs."""
