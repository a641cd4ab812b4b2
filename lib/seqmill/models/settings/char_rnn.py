"""The sections of a `char-rnn` experiment."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from seqmill.data.text.settings import BpeSettings
from seqmill.families.family import FamilySettings
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings
from seqmill.training.settings import TrainSettings

SMALLEST_ALPHABET, LARGEST_ALPHABET = 112, 16_384
WIDEST_BEAM = 256
LOWEST_TEMPERATURE = 0.001


class AlphabetSettings(Settings):
    size: Annotated[int, Field(ge=SMALLEST_ALPHABET, le=LARGEST_ALPHABET)] | None = None
    """The number of units, at least 112. Those spell ASCII and bytes, and the rest are the most
    frequent other characters. By default, every character that occurs 20 times gets a unit."""


class SubwordSettings(BpeSettings):
    byte_fallback: Literal[True] = True
    """Always on: bits per character mean nothing unless every character is spelled."""


class ModelSettings(ExtensibleModelSettings):
    cell: Literal["fused-lstm", "fused-gru", "gru"] = "fused-lstm"
    """The recurrent cell. `gru` is chatbot-rnn's, which applies the reset gate before the matrix
    product. The fused cells are torch's, and faster."""
    layers: Positive = 1
    """Recurrent layers."""
    blocks: Positive = 1
    """The number of separate cells side by side in each layer. Between layers, their joined output
    is rotated by half a block."""
    width: Positive = 256
    """The size of each block's state."""
    embedding: Positive | None = None
    """The embedding size per block. By default `width`, as in chatbot-rnn. For characters, 64 is
    enough and faster."""
    dropout: Proportion = 0.0
    """Dropout on the embedding and on each layer's output."""


class StreamSettings(TrainSettings):
    order: Literal["stream"] = "stream"
    """Each row of a batch goes on where it stopped in the batch before, from the same state."""
    max_seqs: Positive | None = 32
    """The rows of a batch. Each row reads its own stretch of the text."""
    batch_tokens: Positive | None = 1024
    """The units in a batch: its rows times the length of truncated backpropagation through time."""
    learning_rate: PositiveFloat = 0.005
    """The peak learning rate, which is reached at the end of warm-up."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    temperature: Annotated[float, Field(ge=LOWEST_TEMPERATURE)] = 1.0
    """The sampling temperature. Below 1, replies are more predictable."""
    top_n: NonNegativeInt = 0
    """Draw from only this many of the likeliest units. 0 means all."""
    beam: Annotated[int, Field(ge=1, le=WIDEST_BEAM)] = 2
    """The width of chatbot-rnn's sampled beam, up to 256. 1 is plain sampling, and a wider beam
    gives more coherent but duller replies."""
    relevance: Annotated[NonNegativeFloat, Field(le=100)] = 0.0
    """Penalises generic replies. Each probability is divided by this power of its probability given
    the current line alone. chatbot-rnn advises at most 0.4."""
    max_length: Positive = 500
    """The most units in a reply."""
    seed: NonNegativeInt = 1
    """The random seed for sampling."""
    batch_tokens: Positive = 4_000_000
    """Conversations are decoded together while their number times the longest is within this.
    Not hashed."""


class CharRnnSettings(FamilySettings):
    alphabet: AlphabetSettings = AlphabetSettings()
    bpe: SubwordSettings | None = None
    """Use BPE subwords as units. By default, the units are characters."""
    model: ModelSettings = ModelSettings()
    train: StreamSettings = StreamSettings()
    decode: DecodeSettings = DecodeSettings()
