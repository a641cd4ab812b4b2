"""The store: jobs addressed by a hash of everything that decides their result."""
