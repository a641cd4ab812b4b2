"""Which system is better: scores over seeds, ranked on dev and tested against a baseline."""
