"""Learn subwords. This is a preparation with a rule of its own, so that `-R bpe` can name it."""

from seqmill.steps.prepare import run

__all__ = ["run"]
