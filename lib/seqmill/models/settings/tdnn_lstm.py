"""The sections of a `tdnn-lstm` experiment."""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from seqmill.data.audio.settings import FeatureSettings
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import LanguageModelSettings
from seqmill.families.speech.settings import SpeechSettings
from seqmill.files.lines import Encoding
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import File, Positive, Proportion, Settings
from seqmill.training.settings import TrainSettings

Objective = Literal["lf-mmi", "ctc"]
Offsets = tuple[int, ...]


def _checked_layer(given: Any) -> Any:
    is_offsets = isinstance(given, list | tuple) and {type(each) for each in given} == {int}
    if given != "lstm" and not (is_offsets and all(a < b for a, b in pairwise(given))):
        raise ValueError(
            f"found `{given}`, but a layer is `lstm` or rising offsets such as [-3, 0, 3]"
        )
    return given


Layer = Annotated[Offsets | Literal["lstm"], BeforeValidator(_checked_layer)]


class UnitSettings(Settings):
    """How words become the units that the network scores."""

    lexicon: File | None = None
    """The pronunciation lexicon: a word and its phones on each line, as in Kaldi or CMUdict.
    Without one, the units are letters."""
    encoding: Encoding | None = None
    """The lexicon's encoding, if it is not Unicode."""
    biphones: NonNegativeInt = 0
    """This many of the most frequent left biphones get their own pdf-ids. The others share their
    monophone's."""
    silence_at_edges: Proportion = 0.8
    """The probability of optional silence before the first word, and after the last."""
    silence_between_words: Proportion = 0.1
    """The probability of optional silence between two words."""
    long_histories: NonNegativeInt = 1000
    """The number of 4-gram histories that are added to the denominator's unsmoothed trigram of
    units."""


class ObjectiveSettings(Settings):
    kind: Objective = "lf-mmi"
    """The training objective. With `ctc`, the units, the network and the search stay the same."""
    leak: Annotated[float, Field(ge=1e-8, le=1)] = 0.1
    """The leaky HMM's coefficient: the weight of a jump to any state of the denominator graph."""
    output_l2: NonNegativeFloat = 5e-5
    """L2 regularisation of the network's outputs: the weight of half their sum of squares."""
    xent: NonNegativeFloat = 0.0
    """The weight of cross-entropy regularisation, which trains a second output layer on the
    numerator's posteriors. Kaldi uses 0.1 with alignments, and 0 from a flat start, which it slows
    down."""
    xent_from: Proportion = 0.0
    """The share of the training after which the cross-entropy reaches the hidden layers. Until
    then it trains only its own output layer, and so cannot hold up a flat start."""

    @model_validator(mode="after")
    def _has_effect(self) -> Self:
        changed = self.model_dump(exclude_defaults=True, exclude={"kind"})
        if self.kind == "ctc" and changed:
            defaults = (f"`{key}: {type(self).model_fields[key].default}`" for key in changed)
            raise ValueError(
                "LF-MMI's settings have no effect with `kind: ctc`. Leave them out, or if they are "
                f"inherited, set {', '.join(defaults)}."
            )
        if self.xent_from and not self.xent:
            raise ValueError(
                "`xent_from` has no effect without a weight in `xent`, such as 0.1. If it is "
                "inherited, set it to 0."
            )
        return self


class ModelSettings(ExtensibleModelSettings):
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)] = (
        (-2, -1, 0, 1, 2),
        *[(-3, 0, 3)] * 3,
        "lstm",
    )
    """The layers, from the input up. Each is `lstm`, or the offsets in input frames that a TDNN
    layer splices."""
    width: Positive = 192
    """The size of each TDNN layer."""
    cells: Positive = 160
    """The cells of each LSTM."""
    projection: Positive = 128
    """The size of an LSTM's output."""
    recurrent: Positive = 64
    """How many dimensions of the projection are fed back at the LSTM's next step."""
    subsampling: Positive = 3
    """Input frames for each output frame."""
    label_delay: NonNegativeInt = 5
    """The output for a frame is read this many input frames later."""
    dropout: Proportion = 0.0
    """Dropout on the input, forget and output gates, at the sites `lstm1.dropout` and so on."""
    dropout_per: Literal["frame", "element"] = "frame"
    """Whether dropout removes a gate's whole vector at a frame, or single elements of it."""
    dropout_scaling: Literal["kaldi", "inverted"] = "kaldi"
    """`kaldi` multiplies the gates by 1 - p in decoding. `inverted` divides them by it in
    training."""

    @property
    def named_layers(self) -> dict[str, Layer]:
        counts: Counter[str] = Counter()
        named = {}
        for layer in self.layers:
            kind = "lstm" if layer == "lstm" else "tdnn"
            counts[kind] += 1
            named[f"{kind}{counts[kind]}"] = layer
        return named

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.recurrent > self.projection:
            raise ValueError(
                f"`recurrent` ({self.recurrent}) is a part of `projection` ({self.projection}), "
                "so it cannot be larger"
            )
        if self.dropout and "lstm" not in self.layers:
            raise ValueError("`dropout` acts on the gates of LSTMs, and `layers` has none")
        return self


class TdnnLstmTrainSettings(TrainSettings):
    rate_scale: dict[str, NonNegativeFloat] = {"output*": 5}
    """Factors on the learning rate, by parameter pattern. The output layers get a higher rate
    because they start at zero."""


class TuningSettings(Settings):
    """The search on dev for the language model's weight with the fewest errors."""

    lm_weights: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 0.7, 1, 1.4, 2)
    """The values to try. The default ones are extended while the lowest or highest is best."""
    utterances: Positive = 500
    """Tune on at most about this many utterances, spread evenly over dev."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    beam: PositiveFloat = 15.0
    """Keep the paths whose cost is within this of the best one's."""
    max_active: Annotated[int, Field(ge=2, lt=2**31)] = 7000
    """The most states to keep at each frame."""
    lm_weight: PositiveFloat | None = None
    """The language model weight. The network's scores are divided by it, so 1 corresponds to
    Kaldi's 10. By default, the value tuned on dev."""
    nbest: Positive | None = None
    """Write up to this many different transcripts of each utterance to `<split>.nbest`."""
    lattice_beam: PositiveFloat = 8.0
    """For `nbest`, keep the transcripts whose cost is within this of the best one's."""
    batch_tokens: Positive = 8000
    """Frames decoded at a time. Not hashed."""


class TdnnLstmSettings(SpeechSettings):
    speaker_vector_size: NonNegativeInt = 0
    """The size of the corpus's `speaker_vectors`, which the first layer then reads."""
    units: UnitSettings = UnitSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    model: ModelSettings = ModelSettings()
    train: TdnnLstmTrainSettings = TdnnLstmTrainSettings()
    language_model: LanguageModelSettings = LanguageModelSettings()
    tuning: TuningSettings = TuningSettings()
    decode: DecodeSettings = DecodeSettings()


class GraphsJob(Settings):
    text: Normalization = Normalization()
    units: UnitSettings = UnitSettings()
    objective: Objective = "lf-mmi"


class TuningJob(Settings):
    family: str = "tdnn-lstm"
    features: FeatureSettings = FeatureSettings()
    text: Normalization = Normalization()
    speaker_vector_size: NonNegativeInt = 0
    objective: ObjectiveSettings = ObjectiveSettings()
    model: ModelSettings = ModelSettings()
    tuning: TuningSettings = TuningSettings()
