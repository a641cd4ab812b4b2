"""The trainer, which all families share. Start reading at `trainer.py`."""
