"""The files that the user's code opens, although no config names them."""
