"""The sections of a `deepspeech2` experiment."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from seqmill.data.audio.settings import FeatureSettings
from seqmill.data.text.settings import BpeSettings, LanguageModelSettings
from seqmill.families.speech.settings import SpeechSettings
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings

Size = TypeVar("Size", bound=Any)
"""A number, or an array of them."""


OptionalLanguageModel = Annotated[
    LanguageModelSettings | None,
    BeforeValidator(
        lambda given: None if given is False else given,
        json_schema_input_type=LanguageModelSettings | Literal[False],
    ),
]


class ConvolutionSettings(Settings):
    channels: Positive = 32
    """The number of filters."""
    kernel: tuple[Positive, Positive] = (5, 5)
    """Their size in frequency and in time. Half of it is added as padding on each side."""
    stride: tuple[Positive, Positive] = (2, 2)
    """Their step in frequency and in time."""

    def output_size(self, size: Size, axis: int) -> Size:
        """The output size for an input `size` along frequency (axis 0) or time (axis 1)."""
        return (size - self.kernel[axis] % 2) // self.stride[axis] + 1


class ModelSettings(ExtensibleModelSettings):
    convolutions: tuple[ConvolutionSettings, ...] = (
        ConvolutionSettings(),
        ConvolutionSettings(stride=(2, 1)),
    )
    """The layers before the recurrent ones."""
    cell: Literal["fused-lstm", "fused-gru", "simple", "gru"] = "fused-lstm"
    """The recurrent cell. `simple` and `gru` are those of PaddlePaddle's DeepSpeech2. The fused
    cells are torch's, and much faster."""
    layers: Positive = 3
    """Bidirectional recurrent layers."""
    width: Positive = 256
    """The size of each direction's state."""
    share_input_weights: bool = True
    """Whether the two directions of a `simple` layer project their input by the same weights."""
    dropout: Proportion = 0.1
    """Dropout on the input of each recurrent layer and of the output layer."""
    loss_per: Literal["label", "frame"] = "label"
    """With `label`, the loss is a mean over all labels. With `frame`, as in PaddlePaddle's
    DeepSpeech2, each utterance's loss is divided by its output frames, and the utterances are
    averaged."""


class TuningSettings(Settings):
    """The search on dev for the `alpha` and `beta` with the fewest errors."""

    alphas: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.25, 0.5, 1, 1.5, 2, 3)
    """The values to try. The default ones are extended while the lowest or highest is best."""
    betas: Annotated[tuple[float, ...], Field(min_length=1)] = (-1, 0, 1, 2, 3)
    """The values of beta to try. Each is tried with each alpha. The default ones are extended
    likewise."""
    beam: Positive = 32
    """The beam while tuning."""
    utterances: Positive = 500
    """Tune on at most about this many utterances, spread evenly over dev."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    beam: Positive = 64
    """The beam size. With 1, or if no language model helps on dev, the search is greedy."""
    alpha: NonNegativeFloat | None = None
    """The weight of the language model's log10 probability. By default, the value tuned on dev."""
    beta: float | None = None
    """The word insertion bonus. By default, the value tuned on dev."""
    cutoff_top_n: Positive = 40
    """Extend hypotheses by only this many of each frame's likeliest units."""
    nbest: Positive | None = None
    """Write up to this many different transcripts of each utterance to `<split>.nbest`."""
    batch_tokens: Positive = 8000
    """Frames decoded at a time. Not hashed."""

    @model_validator(mode="after")
    def _beam_holds_the_list(self) -> Self:
        if self.nbest and self.beam < max(2, self.nbest):
            raise ValueError(
                f"`nbest: {self.nbest}` needs a `beam` of {max(2, self.nbest)} or more"
            )
        return self


class DeepSpeech2Settings(SpeechSettings):
    bpe: BpeSettings | None = None
    """Use BPE subwords as units. By default, the units are characters."""
    model: ModelSettings = ModelSettings()
    language_model: OptionalLanguageModel = LanguageModelSettings()
    """With `false`, there is none."""
    tuning: TuningSettings = TuningSettings()
    decode: DecodeSettings = DecodeSettings()


class TuningJob(Settings):
    family: str = "deepspeech2"
    model: ModelSettings = ModelSettings()
    features: FeatureSettings = FeatureSettings()
    tuning: TuningSettings = TuningSettings()
