"""The settings of subwords, language models and word vectors. Planning reads them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seqmill.data.text.normalization import Normalization
from seqmill.files.lines import Encoding
from seqmill.settings import File, Positive, Settings


class BpeSettings(Settings):
    size: Positive = 8000
    """The number of subwords, including the end token and the unknown token."""
    character_coverage: Annotated[float, Field(ge=0.98, le=1)] = 1.0
    """sentencepiece's character coverage. Lower it for scripts with many characters."""
    byte_fallback: bool = False
    """Spell unknown characters as bytes, at the cost of 256 subwords."""
    sample: Positive = 2_000_000
    """Learn the subwords from at most about this many items, spread evenly over the training
    data."""


class BpeJob(BpeSettings):
    sides: tuple[str, ...] = ()
    """The sides of each item to learn from. By default, all."""
    size_key: str = "bpe.size"
    """The setting that an error tells the user to change."""

    unhashed = frozenset({"size_key"})


class UnitsJob(Settings):
    text: Normalization = Normalization()
    bpe: BpeJob | None = None
    """Without it, the units are characters."""


class LanguageModelSettings(Settings):
    """An n-gram model, by default of the training transcripts."""

    order: Annotated[int, Field(ge=2, le=6)] = 3
    """The length of the longest n-grams."""
    unit: Literal["words", "characters"] = "words"
    """What the n-grams consist of. Among characters, `▁` stands for a space."""
    extra_text: tuple[File, ...] = ()
    """Further files to learn from, with one sentence a line."""
    file: File | None = None
    """An existing language model to use instead, in ARPA or KenLM's binary format."""
    encoding: Encoding | None = None
    """The encoding of `file` and `extra_text` if they are not Unicode, such as `iso-8859-1`."""

    @model_validator(mode="after")
    def _is_learned_or_given(self) -> Self:
        if self.file and (self.extra_text or self.order != 3):
            raise ValueError("`order` and `extra_text` have no effect on a finished `file`")
        return self


class LanguageModelJob(Settings):
    text: Normalization = Normalization()
    language_model: LanguageModelSettings = LanguageModelSettings()


class VectorsJob(Settings):
    file: File
    encoding: Encoding | None = None
