"""The sections of a `transformer` experiment."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from seqmill.data.text.settings import BpeSettings
from seqmill.families.family import FamilySettings
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings


class PairBpeSettings(BpeSettings):
    joint: bool = True
    """Whether source and target share one vocabulary."""
    target_size: Positive | None = None
    """The size of the target's own vocabulary. By default, `size`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """BPE-dropout: cut each training sentence anew in each epoch, and skip each merge with this
    probability. Dev and test sentences are always cut in the usual way."""
    target_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The BPE-dropout of the target side. By default, `dropout`."""

    @model_validator(mode="after")
    def _target_has_a_vocabulary(self) -> Self:
        if self.joint and self.target_size:
            raise ValueError("`target_size` needs `joint: false`")
        return self


class HmmSettings(Settings):
    width: Positive | None = None
    """The width of the HMM output's projections U. By default, `model.width`."""
    top_k: Positive | None = None
    """Mix only this many source positions, those with most attention, without renormalising."""
    previous_word: Literal[1, 2] = 1
    """Which target word the HMM output sees: 1 for y(i-1), or 2 for y(i-2), as in the RETURNN
    run."""
    source_word: bool = False
    """Whether each source position's softmax also sees the embedding of that source word, and not
    only the encoder's state."""


class ModelSettings(ExtensibleModelSettings):
    layers: Positive = 6
    """Layers of the encoder, and of the decoder unless `decoder_layers` is set."""
    decoder_layers: Positive | None = None
    """Layers of the decoder."""
    width: Annotated[int, Field(ge=4, multiple_of=2)] = 512
    """The size of embeddings and states."""
    heads: Positive = 8
    """Attention heads."""
    feed_forward: Positive = 2048
    """The inner width of the feed-forward layers."""
    rotary: bool = False
    """Whether self-attention has rotary position embeddings (RoPE). The word embeddings keep their
    sinusoidal position encodings."""
    rotary_base: Annotated[float, Field(gt=1)] = 10000.0
    """With `rotary`, the slowest rotation takes nearly this many positions to turn by one
    radian."""
    tie_embeddings: bool = True
    """Share one matrix among the embeddings and the output, wherever the shapes agree."""
    dropout: Proportion = 0.1
    """Dropout on the output of each sublayer, and on the embeddings."""
    dropout_on_embeddings: bool = True
    """Whether the embeddings are dropout sites."""
    attention_dropout: Proportion | None = None
    """Dropout on the attention weights. A schedule reaches it only if this is set, even to 0."""
    activation_dropout: Proportion | None = None
    """Dropout inside the feed-forward layers. A schedule reaches it only if this is set, even to
    0."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Label smoothing, in training only. `dev/loss` is the plain cross-entropy."""
    output: Literal["softmax", "hmm"] = "softmax"
    """The output layer: one softmax, or a mixture with one softmax per source position."""
    hmm: HmmSettings = HmmSettings()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"`width` ({self.width}) must be a multiple of `heads` ({self.heads})")
        if self.rotary and (size := self.width // self.heads) % 2:
            raise ValueError(f"`rotary` needs heads of even size, but `width` / `heads` is {size}")
        if self.hmm != HmmSettings() and self.output != "hmm":
            raise ValueError("`hmm` has no effect without `output: hmm`")
        return self


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    beam: Positive = 5
    """The beam size. 1 is greedy search."""
    length_penalty: NonNegativeFloat = 1.0
    """Hypotheses are ranked by log probability / length ^ `length_penalty`."""
    max_length_ratio: PositiveFloat = 3.0
    """An output has at most this many subwords per source subword."""
    nbest: Positive | None = None
    """Write this many hypotheses or samples per sentence to `<split>.nbest`."""
    sampling: bool = False
    """Draw each subword from the model's distribution instead of searching."""
    temperature: PositiveFloat = 1.0
    """Divides log probabilities before sampling."""
    top_k: Positive | None = None
    """Sample among this many likeliest subwords only."""
    seed: NonNegativeInt = 1
    """The random seed for sampling."""
    alignments: bool = False
    """Write word alignments to `<split>.align`. Needs `model.output: hmm`."""
    batch_tokens: Positive = 2000
    """Source subwords searched at a time. Not hashed."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.sampling and (self.temperature != 1 or self.top_k):
            raise ValueError("`temperature` and `top_k` have no effect without `sampling: true`")
        if not self.sampling and (self.nbest or 1) > self.beam:
            raise ValueError(f"`nbest` ({self.nbest}) cannot exceed `beam` ({self.beam})")
        return self


class ScoreSettings(Settings):
    tokenize: Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"] = "auto"
    """sacreBLEU's tokenizer for BLEU. `auto` chooses by the language of the references."""
    language: str | None = None
    """The references' language code. If unset, it is detected from their script."""
    lowercase: bool = False
    """Ignore case in BLEU and chrF, as TER always does."""


class TransformerSettings(FamilySettings):
    bpe: PairBpeSettings = PairBpeSettings()
    model: ModelSettings = ModelSettings()
    decode: DecodeSettings = DecodeSettings()
    score: ScoreSettings = ScoreSettings()
