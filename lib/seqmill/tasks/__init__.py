"""What is learned and how it is scored, whichever model does it. `task.py` has the base class."""
