"""The one trainer, and what it asks of a model. `trainer.py` is the place to start reading."""
