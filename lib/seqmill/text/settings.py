"""The `bpe` section."""

from typing import Annotated

from pydantic import Field

from seqmill.settings import Positive, Settings


class BpeSettings(Settings):
    size: Positive = 8000
    """The number of subwords, with the end token and the unknown token."""
    character_coverage: Annotated[float, Field(ge=0.98, le=1)] = 1.0
    """The share of the text whose characters get a subword. Lower it for large scripts."""
    byte_fallback: bool = False
    """Spell unknown characters as bytes, at the cost of 256 subwords."""
    sample: Positive = 2_000_000
    """Learn from about this many items at most, spread evenly over the training data."""


class BpeJob(BpeSettings):
    sides: tuple[str, ...] = ()
    """The sides of each item to learn from. By default, all."""
    size_key: str = "bpe.size"
    """The setting that an error tells the user to change."""

    unhashed = frozenset({"size_key"})
