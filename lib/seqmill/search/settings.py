"""The `decode` and `tuning` sections of each search. Planning reads them."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from seqmill.errors import UserError
from seqmill.settings import Positive, Settings

WIDEST_BEAM = 256
LOWEST_TEMPERATURE = 0.001


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    batch_tokens: Positive = 2000
    """Input tokens decoded at a time. Not hashed."""


class BeamSettings(DecodeSettings):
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
    lm_weight: NonNegativeFloat | None = None
    """The weight of the `language_model`, in which an unknown word also costs 2 nats a character.
    By default, the value tuned on dev."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.sampling and (self.temperature != 1 or self.top_k):
            raise ValueError("`temperature` and `top_k` have no effect without `sampling: true`")
        if not self.sampling and (self.nbest or 1) > self.beam:
            raise ValueError(f"`nbest` ({self.nbest}) cannot exceed `beam` ({self.beam})")
        return self


class FusionTuningSettings(Settings):
    """The search on dev for the `lm_weight` with the best score."""

    lm_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0, 0.05, 0.1, 0.2)
    """The values to try. The default ones are extended while the highest is best."""
    sentences: Positive = 500
    """Tune on at most about this many sentences, spread evenly over dev."""


class CtcDecodeSettings(DecodeSettings):
    """Unlike PaddlePaddle's, the search also scores the end of the sentence. With subwords, it
    takes the best CTC path and not the sum over paths. With a character n-gram, `beta` is added for
    each frame that is not blank."""

    has_plain_beam: ClassVar[bool] = True
    """Whether `beam` also holds without a language model."""

    beam: Positive = 64
    """The beam size. With 1, or if the language model does harm on dev, the search is greedy."""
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


class CtcTuningSettings(Settings):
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


class GraphDecodeSettings(DecodeSettings):
    beam: PositiveFloat = 15.0
    """Keep the paths whose cost is within this of the best one's."""
    max_active: Annotated[int, Field(ge=2, lt=2**31)] = 7000
    """The most states to keep at each frame. The search for `nbest` ignores it."""
    lm_weight: PositiveFloat | None = None
    """The language model weight. The network's scores are divided by it, so 1 corresponds to
    Kaldi's 10. By default, the value tuned on dev."""
    nbest: Positive | None = None
    """Write up to this many different transcripts of each utterance to `<split>.nbest`."""
    lattice_beam: PositiveFloat = 8.0
    """For `nbest`, keep the transcripts whose cost is within this of the best one's."""
    batch_tokens: Positive = 8000
    """Frames decoded at a time. Not hashed."""


class GraphTuningSettings(Settings):
    """The search on dev for the language model's weight with the fewest errors."""

    lm_weights: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 0.7, 1, 1.4, 2)
    """The values to try. The default ones are extended while the lowest or highest is best."""
    utterances: Positive = 500
    """Tune on at most about this many utterances, spread evenly over dev."""


class SamplingSettings(DecodeSettings):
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
    nbest: Positive | None = None
    """Draw this many replies to each conversation, and write them to `<split>.nbest`."""
    seed: NonNegativeInt = 1
    """The random seed for sampling."""
    batch_tokens: Positive = 4_000_000
    """Conversations are decoded together while their number times the longest is within this.
    Not hashed."""


Decoder = Literal["joint", "attention", "transducer", "ctc", "lf-mmi"]
HEADS_OF_DECODER: dict[Decoder, set[str]] = {
    "joint": {"attention", "ctc"},
    "attention": {"attention"},
    "transducer": {"transducer"},
    "ctc": {"ctc"},
    "lf-mmi": {"lf-mmi"},
}
USUAL_BEAMS = {"joint": 10, "attention": 10, "transducer": 4, "ctc": 32, "lf-mmi": 15}


class DecoderChoiceSettings(DecodeSettings):
    has_plain_beam: ClassVar[bool] = True
    is_recognition: ClassVar[bool] = True
    choices: ClassVar[tuple[Decoder, ...]] = tuple(HEADS_OF_DECODER)

    decoder: Decoder | None = None
    """The search. By default, the first of these that the model has the heads for. Changing it
    retrains nothing, and tunes the language model's weights again."""
    beam: Positive | None = None
    """The beam size. 1 is greedy search. By default, 10 for `joint` and `attention`, 4 for
    `transducer` and 32 for `ctc`. For `lf-mmi` it is a difference in cost, by default 15."""
    ctc_weight: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of CTC's prefix score in `joint`. The attention decoder has the rest."""
    length_penalty: NonNegativeFloat = 0.0
    """For `joint`, `attention` and `transducer`: hypotheses are ranked by score / length ^ this."""
    alpha: NonNegativeFloat | None = None
    """The weight of the language model's log10 probability. By default, the value tuned on dev."""
    beta: float | None = None
    """The word insertion bonus. By default, the value tuned on dev."""
    lm_weight: PositiveFloat | None = None
    """For `lf-mmi`, the language model's weight as in `tdnn-lstm`.
    By default, the value tuned on dev."""
    cutoff_top_n: Positive = 40
    """For `ctc`, extend hypotheses by only this many of each frame's likeliest units."""
    nbest: Positive | None = None
    """Write up to this many different outputs for each utterance to `<split>.nbest`."""
    lattice_beam: PositiveFloat = 8.0
    """For `nbest` with `lf-mmi`, keep the transcripts whose cost is within this of the best."""
    batch_tokens: Positive = 8000
    """Frames decoded at a time. Not hashed."""

    def decoders_for(self, heads: Collection[str]) -> list[Decoder]:
        return [name for name in self.choices if HEADS_OF_DECODER[name] <= set(heads)]

    def resolved(self, heads: Collection[str]) -> Self:
        """With the decoder and the beam that hold for a model with these heads."""
        decoder = self.decoder or self.decoders_for(heads)[0]
        if lacking := HEADS_OF_DECODER[decoder] - set(heads):
            raise UserError(
                f"`decode.decoder: {decoder}` needs `{min(lacking)}` among `model.decoders`. This "
                f"model decodes with {' or '.join(self.decoders_for(heads))}."
            )
        beam = self.beam or max(USUAL_BEAMS[decoder], self.nbest or 1)
        if decoder != "lf-mmi" and self.nbest and beam < max(2, self.nbest):
            raise UserError(
                f"`decode.nbest: {self.nbest}` needs a `beam` of {max(2, self.nbest)} or more"
            )
        for key in ("alpha", "beta") if decoder == "lf-mmi" else ("lm_weight",):
            if getattr(self, key) is not None:
                raise UserError(f"`decode.{key}` has no effect with the decoder `{decoder}`")
        return self.model_copy(update={"decoder": decoder, "beam": beam})


class TranslatorChoiceSettings(DecoderChoiceSettings):
    is_recognition = False
    choices = ("attention", "transducer", "joint")

    decoder: Literal["attention", "transducer", "joint"] | None = None
    """The search. By default, the first of these that the model has the heads for. Changing it
    retrains nothing, and tunes the language model's weights again."""
    length_penalty: NonNegativeFloat = 1.0
    """Hypotheses are ranked by score / length ^ this."""


class DecoderTuningSettings(Settings):
    """The search on dev for the best weights of `decode.decoder`, at its default beam."""

    beam: ClassVar[None] = None

    alphas: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.5, 1, 2)
    """The values to try. The default ones are extended while the lowest or highest is best."""
    betas: Annotated[tuple[float, ...], Field(min_length=1)] = (0, 2)
    """The values of beta to try. Each is tried with each alpha. The default ones are extended
    likewise."""
    lm_weights: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 0.7, 1, 1.4, 2)
    """The same for `lf-mmi`."""
    utterances: Positive = 500
    """Tune on at most about this many utterances, spread evenly over dev."""
