"""The `model` section of a `conformer` experiment."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from seqmill.models.settings import transformer
from seqmill.models.settings.own import ExtensibleModelSettings, without_nulls
from seqmill.settings import Positive, Proportion

HeadName = Literal["ctc", "attention", "transducer", "lf-mmi"]


class ModelSettings(ExtensibleModelSettings):
    """Unlike ESPnet's, a new block is close to the identity, so that CTC and LF-MMI find a first
    alignment sooner. And there is no dropout within the feed-forward layers, which saves time."""

    layers: Positive = 6
    """The encoder's blocks."""
    width: Annotated[int, Field(ge=4, multiple_of=2)] = 144
    """The size of the encoder's and the attention decoder's states."""
    heads: Positive = 4
    """Attention heads."""
    feed_forward: Positive = 576
    """The inner width of the encoder's feed-forward layers."""
    kernel: Positive = 15
    """The odd length of each block's depthwise convolution."""
    channels: Positive = 32
    """The filters of the two convolutions that subsample the features by 4. ESPnet has as many as
    `width`, which takes about as long as all the blocks of a small model."""
    dropout: Proportion = 0.1
    """Dropout on the output of each branch, and on the embeddings."""
    decoders: Annotated[dict[HeadName, PositiveFloat], BeforeValidator(without_nulls)] = {
        "ctc": 0.3,
        "attention": 0.7,
    }
    """The heads that are trained, each with the weight of its loss. `null` removes an inherited
    one."""
    decoder_layers: Positive = 2
    """The layers of the attention decoder."""
    decoder_feed_forward: Positive | None = None
    """The inner width of its feed-forward layers. By default, `feed_forward`."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Label smoothing of the attention decoder, in training only."""
    output: Literal["softmax", "hmm"] = "softmax"
    """The attention decoder's output layer: one softmax, or a mixture with one for each frame."""
    hmm: transformer.HmmSettings = transformer.HmmSettings()
    joiner: Positive | None = None
    """The width of the transducer's predictor and joiner. By default, `width`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"`width` ({self.width}) must be a multiple of twice `heads` ({self.heads})"
            )
        if not self.kernel % 2:
            raise ValueError("`kernel` must be odd, so that it has a middle")
        if not self.decoders:
            raise ValueError("`decoders` needs at least one head, as in `{ctc: 1}`")
        if self.hmm.source_word:
            raise ValueError("`hmm.source_word` has no meaning for speech, which has no words")
        if self.hmm != transformer.HmmSettings() and self.output != "hmm":
            raise ValueError("`hmm` has no effect without `output: hmm`")
        if self.output == "hmm" and "attention" not in self.decoders:
            raise ValueError("`output: hmm` needs `attention` among the `decoders`")
        return self

    def of_attention(self) -> transformer.ModelSettings:
        """The settings of the Transformer's layers that are used here."""
        return transformer.ModelSettings(
            layers=self.decoder_layers,
            feed_forward=self.decoder_feed_forward or self.feed_forward,
            **{key: getattr(self, key) for key in _SHARED},
        )

    def dropout_sites(self) -> list[str]:
        branches = ("first_feed_forward", "self_attention", "convolution", "second_feed_forward")
        sites = ["encoder.dropout"]
        sites += [
            f"encoder.layers.{n}.{each}.dropout" for n in range(self.layers) for each in branches
        ]
        if "attention" in self.decoders:
            inner = self.of_attention().dropout_sites()
            sites += [f"heads.attention.{each}" for each in inner if each.startswith("decoder.")]
        return sites + ["heads.transducer.dropout"] * ("transducer" in self.decoders)


_SHARED = ("width", "heads", "dropout", "label_smoothing", "output", "hmm")


class TranslatorSettings(ModelSettings):
    decoders: Annotated[dict[HeadName, PositiveFloat], BeforeValidator(without_nulls)] = {
        "attention": 1.0
    }
    """The heads that learn the translation, each with the weight of its loss: `attention` or
    `transducer`, and beside them perhaps `ctc`. `null` removes an inherited one."""

    @model_validator(mode="after")
    def _can_translate(self) -> Self:
        if "lf-mmi" in self.decoders:
            raise ValueError(
                "`lf-mmi` has no meaning in translation, as its graphs spell the words that were "
                "spoken. Remove it from `decoders`"
            )
        if self.decoders.keys() == {"ctc"}:
            raise ValueError(
                "`ctc` writes in the order of the speech, so it can only help another head to "
                "translate. Add `attention` to `decoders`"
            )
        return self
