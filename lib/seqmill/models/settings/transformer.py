"""The `model` section of a `transformer` experiment."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings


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

    def dropout_sites(self) -> list[str]:
        stacks = {
            "encoder": (self.layers, ["self_attention"]),
            "decoder": (
                self.decoder_layers or self.layers,
                ["self_attention", "cross_attention"],
            ),
        }
        sites = []
        for stack, (layers, attentions) in stacks.items():
            within = [f"{sublayer}.dropout" for sublayer in (*attentions, "feed_forward")]
            if self.attention_dropout is not None:
                within += [f"{attention}.attention_dropout" for attention in attentions]
            if self.activation_dropout is not None:
                within.append("feed_forward.activation_dropout")
            if self.dropout_on_embeddings:
                sites.append(f"{stack}.embedding.dropout")
            sites += [
                f"{stack}.layers.{index}.{site}" for index in range(layers) for site in within
            ]
        if self.hmm.source_word:
            sites.append("hmm.dropout")
        return sites
