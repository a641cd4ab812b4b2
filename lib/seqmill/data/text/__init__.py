"""Text as models see it."""
