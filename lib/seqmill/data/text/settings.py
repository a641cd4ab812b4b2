"""The settings of vocabularies, language models and word vectors. Planning reads them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from seqmill.data.text.normalization import Normalization
from seqmill.files.lines import Encoding
from seqmill.settings import Affects, File, Positive, Settings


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
    tags: tuple[str, ...] = ()
    """The tags to reserve a subword for. "" says that some sources have none."""
    size_key: str = "bpe.size"
    """The setting that an error tells the user to change."""

    unhashed = frozenset({"size_key"})


class UnitsJob(Settings):
    text: Normalization = Normalization()
    bpe: BpeJob | None = None
    """Without it, the units are characters."""
    side: str = "text"
    """The text of each item to learn from."""


class LanguageModelSettings(Settings):
    """An n-gram model, by default of the training data's transcripts or translations."""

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


OptionalLanguageModel = Annotated[
    LanguageModelSettings | None,
    BeforeValidator(
        lambda given: None if given is False else given,
        json_schema_input_type=LanguageModelSettings | Literal[False],
    ),
]


class LanguageModelJob(Settings):
    text: Normalization = Normalization()
    language_model: LanguageModelSettings = LanguageModelSettings()
    side: str = "text"
    """The text of each item to learn from."""


class VectorsJob(Settings):
    file: File
    encoding: Encoding | None = None


class PairBpeSettings(BpeSettings):
    joint: bool = True
    """Whether source and target share one vocabulary."""
    target_size: Positive | None = None
    """The size of the target's own vocabulary. By default, `size`."""
    dropout: Annotated[float, Field(ge=0, lt=1), Affects("train")] = 0.0
    """BPE-dropout: cut each training sentence anew in each epoch, and skip each merge with this
    probability. Dev and test sentences are always cut in the usual way."""
    target_dropout: Annotated[Annotated[float, Field(ge=0, lt=1)] | None, Affects("train")] = None
    """The BPE-dropout of the target side. By default, `dropout`."""

    @model_validator(mode="after")
    def _target_has_a_vocabulary(self) -> Self:
        if self.joint and self.target_size:
            raise ValueError("`target_size` needs `joint: false`")
        return self


SMALLEST_ALPHABET, LARGEST_ALPHABET = 112, 16_384


class AlphabetSettings(Settings):
    size: Annotated[int, Field(ge=SMALLEST_ALPHABET, le=LARGEST_ALPHABET)] | None = None
    """The number of units, at least 112. Those spell ASCII and bytes, and the rest are the most
    frequent other characters. By default, every character that occurs 20 times gets a unit."""


class SubwordSettings(BpeSettings):
    byte_fallback: Literal[True] = True
    """Always on: bits per character mean nothing unless every character is spelled."""


class VocabularyJob(Settings):
    lowercase: bool = False
    """Ignore case. Use this with vectors that have no capitals."""
    min_count: Positive | None = 2
    """A training word without a pretrained vector gets a random one if it occurs at least this
    often. Rarer words, or with `null` all such words, share the unknown word's vector."""


class WordSettings(VocabularyJob):
    encoding: Encoding | None = None
    """The encoding of the file `vectors` if it is not Unicode, such as `latin-1`."""
