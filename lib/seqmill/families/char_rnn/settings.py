"""The sections of a `char-rnn` experiment."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from seqmill.families.family import FamilySettings
from seqmill.networks.own_settings import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings
from seqmill.text.settings import BpeSettings
from seqmill.training.settings import TrainSettings

SMALLEST_ALPHABET, LARGEST_ALPHABET = 112, 16_384
WIDEST_BEAM = 256
LOWEST_TEMPERATURE = 0.001


class AlphabetSettings(Settings):
    size: Annotated[int, Field(ge=SMALLEST_ALPHABET, le=LARGEST_ALPHABET)] | None = None
    """The number of units. The first 112 spell ASCII and bytes, and the others are the commonest
    further characters. By default there is one for each that is met 20 times."""


class SubwordSettings(BpeSettings):
    byte_fallback: Literal[True] = True
    """Always on: bits per character mean nothing unless every character is spelled."""


class ModelSettings(ExtensibleModelSettings):
    cell: Literal["fused-lstm", "fused-gru", "gru"] = "fused-lstm"
    """`gru` is the original's cell. The fused ones are torch's, and faster."""
    layers: Positive = 1
    """Recurrent layers."""
    blocks: Positive = 1
    """The separate cells that stand side by side in each layer."""
    width: Positive = 256
    """The size of each block's state."""
    embedding: Positive | None = None
    """The size of each block's share of the embedding. By default `width`, as in the original."""
    dropout: Proportion = 0.0
    """On the embedding and on each layer's output."""


class StreamSettings(TrainSettings):
    order: Literal["stream"] = "stream"
    """Each row of a batch goes on where it stopped in the batch before, from the same state."""
    max_seqs: Positive | None = 32
    """The rows of a batch."""
    batch_tokens: Positive | None = 1024
    """The rows of a batch times the steps through which gradients flow."""
    learning_rate: PositiveFloat = 0.005
    """The rate at the end of warm-up."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    temperature: Annotated[float, Field(ge=LOWEST_TEMPERATURE)] = 1.0
    """Probabilities are raised to the power of one over this."""
    top_n: NonNegativeInt = 0
    """Draw from only this many of the likeliest units. 0 means all."""
    beam: Annotated[int, Field(ge=1, le=WIDEST_BEAM)] = 2
    """The width of the sampled beam. 1 is plain sampling."""
    relevance: Annotated[NonNegativeFloat, Field(le=100)] = 0.0
    """How much to disfavour what would be as likely without the conversation so far."""
    max_length: Positive = 500
    """The most units in a reply."""
    seed: NonNegativeInt = 1
    """Decides the draws."""
    batch_tokens: Positive = 4_000_000
    """Conversations are decoded together while their number times the longest is within this.
    Not hashed."""


class CharRnnSettings(FamilySettings):
    alphabet: AlphabetSettings = AlphabetSettings()
    bpe: SubwordSettings | None = None
    """Spell in subwords. By default the units are characters."""
    model: ModelSettings = ModelSettings()
    train: StreamSettings = StreamSettings()
    decode: DecodeSettings = DecodeSettings()
