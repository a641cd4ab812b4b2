"""Other toolkits, which live in an environment of their own."""
