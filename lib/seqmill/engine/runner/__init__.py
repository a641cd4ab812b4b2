"""Runs one job: its lock, checks, GPUs, signals, processes and log. Start at `execution.py`."""
