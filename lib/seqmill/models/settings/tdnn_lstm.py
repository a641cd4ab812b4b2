"""The `model` and `objective` sections of a `tdnn-lstm` experiment."""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    model_validator,
)

from seqmill.data.graphs.settings import Objective
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings

Offsets = tuple[int, ...]


def _checked_layer(given: Any) -> Any:
    is_offsets = isinstance(given, list | tuple) and {type(each) for each in given} == {int}
    if given != "lstm" and not (is_offsets and all(a < b for a, b in pairwise(given))):
        raise ValueError(
            f"found `{given}`, but a layer is `lstm` or rising offsets such as [-3, 0, 3]"
        )
    return given


Layer = Annotated[Offsets | Literal["lstm"], BeforeValidator(_checked_layer)]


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

    def dropout_sites(self) -> list[str]:
        layers = self.named_layers
        return [f"{name}.dropout" for name, layer in layers.items() if layer == "lstm"]
