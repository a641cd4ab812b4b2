"""Lexicons, and the graphs that LF-MMI trains on."""
