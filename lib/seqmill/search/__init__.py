"""From a model's scores to its output. A search sees only the scorers of `models/scorers.py`."""
