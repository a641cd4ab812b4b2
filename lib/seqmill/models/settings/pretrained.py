"""The `model` section of a `huggingface` experiment, and what it can tell transformers' search."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, TypeAdapter, ValidationError

from seqmill.errors import did_you_mean
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings

GENERATION_KEYS: dict[str, Any] = {
    "repetition_penalty": PositiveFloat,
    "encoder_repetition_penalty": PositiveFloat,
    "no_repeat_ngram_size": NonNegativeInt,
    "encoder_no_repeat_ngram_size": NonNegativeInt,
    "min_length": NonNegativeInt,
    "min_new_tokens": NonNegativeInt,
    "exponential_decay_length_penalty": tuple[NonNegativeInt, float],
    "early_stopping": bool | Literal["never"],
    "renormalize_logits": bool,
    "suppress_tokens": list[NonNegativeInt],
    "begin_suppress_tokens": list[NonNegativeInt],
    "bad_words_ids": list[list[NonNegativeInt]],
    "sequence_bias": list[tuple[list[NonNegativeInt], float]],
    "forced_bos_token_id": NonNegativeInt,
    "forced_eos_token_id": NonNegativeInt,
    "return_timestamps": bool,
}
"""What `decode.generation` can set in transformers' generation config, with the types."""
_KEYS_OF_DECODE = {
    "num_beams": "beam",
    "length_penalty": "length_penalty",
    "max_length": "max_length",
    "max_new_tokens": "max_length",
}


def _checked_generation(changes: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for key, value in changes.items():
        if key in _KEYS_OF_DECODE:
            raise ValueError(f"set `decode.{_KEYS_OF_DECODE[key]}` instead of `{key}`")
        if key not in GENERATION_KEYS:
            raise ValueError(f"`{key}` cannot be set. {did_you_mean(key, GENERATION_KEYS)}")
        adapter = TypeAdapter(GENERATION_KEYS[key] | None)
        try:
            checked[key] = adapter.dump_python(adapter.validate_python(value), mode="json")
        except ValidationError as error:
            raise ValueError(f"`{key}`: {error.errors()[0]['msg']}") from None
    return checked


Generation = Annotated[dict[str, Any], AfterValidator(_checked_generation)]


class LoraSettings(Settings):
    """Low-rank adaptation (Hu et al. 2022), by the peft library."""

    rank: Positive = 8
    """The rank of the change to each adapted matrix."""
    alpha: PositiveFloat = 16.0
    """The change is scaled by this over `rank`."""
    dropout: Proportion = 0.0
    """Dropout on the input of each adapter."""
    modules: tuple[str, ...] = ()
    """The linear layers to adapt, by the ends of their names, such as `[q_proj, v_proj]`. By
    default, all but the output layers."""


class ModelSettings(ExtensibleModelSettings):
    config: dict[str, Any] = {}
    """Values that replace those of the model's `config.json`, such as `{dropout: 0.1}`."""
    lora: LoraSettings | None = None
    """Train adapters and any new output layer, and leave the pretrained weights as they are."""


class TextModelSettings(ModelSettings):
    add_characters: bool = False
    """Give the tokenizer and the model the characters of the training data that they lack. Their
    embeddings are trained, also with LoRA. M2M100's tokenizer takes none, and Marian's takes none
    that it would normalise."""


class SpeechModelSettings(ModelSettings):
    real_length: bool = False
    """Whisper reads each clip with half a second of silence after it, instead of padded to 30 s.
    That is many times faster on short clips, but the model needs fine-tuning to work so."""
