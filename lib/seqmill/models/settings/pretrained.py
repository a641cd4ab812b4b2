"""The sections of a `huggingface` experiment. Which it has depends on its corpus."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, TypeAdapter, ValidationError

from seqmill.data.text.normalization import Normalization
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.errors import did_you_mean
from seqmill.families.family import FamilySettings
from seqmill.models.settings.transformer import ScoreSettings
from seqmill.models.settings.tree_lstm import ClassList
from seqmill.settings import File, Positive, Proportion, Settings
from seqmill.training.settings import Beta, TrainSettings

Task = Literal["speech", "translation", "classes", "dialogue"]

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


class ModelSettings(Settings):
    config: dict[str, Any] = {}
    """Values that replace those of the model's `config.json`, such as `{dropout: 0.1}`."""
    lora: LoraSettings | None = None
    """Train adapters and any new output layer, and leave the pretrained weights as they are."""


class TextModelSettings(ModelSettings):
    add_characters: bool = False
    """Give the tokenizer and the model the characters of the training data that they lack."""


class SpeechModelSettings(ModelSettings):
    real_length: bool = False
    """Whisper reads each clip with half a second of silence after it, instead of padded to 30 s.
    That is many times faster on short clips, but the model needs fine-tuning to work so."""


class FineTuningSettings(TrainSettings):
    unhashed = TrainSettings.unhashed | {"gradient_checkpointing"}

    batch_tokens: Positive | None = None
    """The most tokens (or frames of 10 ms) in a batch, counting padding."""
    max_seqs: Positive | None = 16
    """The maximum number of examples in a batch."""
    learning_rate: PositiveFloat = 5e-5
    """The peak learning rate. LoRA needs about ten times as much."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """Adam's decay rates."""
    gradient_checkpointing: bool = False
    """Save memory by computing each layer again in the backward pass. Not hashed."""


class TextTrainSettings(FineTuningSettings):
    unhashed = FineTuningSettings.unhashed | {"allow_lost_characters"}

    allow_lost_characters: bool = False
    """Train although the tokenizer lacks characters of the training data, which the model can then
    neither read nor write. Not hashed."""


class ClassTrainSettings(TextTrainSettings):
    select_by: str = "root_accuracy"
    """The dev statistic that ranks epochs: `loss`, or `root_accuracy`."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    batch_tokens: Positive = 2000
    """Input tokens decoded at a time. Not hashed."""


class GenerationSettings(DecodeSettings):
    beam: Positive | None = None
    """The beam size. 1 is greedy search. By default, the value in the model's generation config."""
    length_penalty: float | None = None
    """Hypotheses are ranked by log probability / length ^ `length_penalty`. By default, the value
    in the model's generation config."""
    max_length: Positive = 512
    """The most tokens in an output, unless the model's own limit is lower."""
    generation: Generation = {}
    """Values that replace those of the model's `generation_config.json`, such as
    `{repetition_penalty: 1.2, min_length: null}`. `null` turns a setting off."""


class SpeechDecodeSettings(GenerationSettings):
    batch_tokens: Positive = 12_000
    """Frames of 10 ms decoded at a time. Not hashed."""
    word_times: bool = False
    """Have Whisper write `<split>.ctm`, which is slower. A CTC model always does."""


class ReplySettings(DecodeSettings):
    temperature: PositiveFloat | None = None
    """Sample replies at this temperature. By default the search is greedy."""
    max_length: Positive = 40
    """The most tokens in a reply."""
    seed: NonNegativeInt = 1
    """The random seed for sampling."""
    generation: Generation = {}
    """Values that replace those of the model's `generation_config.json`, such as
    `{repetition_penalty: 1.2}`. `null` turns a setting off."""


class HuggingFaceSettings(FamilySettings):
    pretrained: File | None = None
    """The model: `{hf: owner/name}`, or a folder that `from_pretrained` opens. It is required,
    unless `train.init_from` brings it."""
    model: ModelSettings = ModelSettings()
    train: FineTuningSettings = FineTuningSettings()

    @property
    def is_used_as_it_is(self) -> bool:
        """Whether nothing about the model comes from a training split."""
        return self.train.epochs == 0 and not self.train.init_from


class SpeechSettings(HuggingFaceSettings):
    language: str | None = None
    """The spoken language, such as `en`, for a multilingual Whisper. Training needs it. Without it,
    decoding detects the language of each clip."""
    text: Normalization = Normalization()
    """Applies to the transcripts that are learned, and to both sides in scoring."""
    model: SpeechModelSettings = SpeechModelSettings()
    decode: SpeechDecodeSettings = SpeechDecodeSettings()
    score: ScoreNormalization = ScoreNormalization()
    """Applies to references and output after `text`. Changing it retrains nothing."""


class TextSettings(HuggingFaceSettings):
    model: TextModelSettings = TextModelSettings()
    train: TextTrainSettings = TextTrainSettings()


class TranslationSettings(TextSettings):
    prefix: str = ""
    """Text to put before each source, followed by a space: `translate English to German:` for T5,
    or `>>deu<<` for a Marian model with several target languages."""
    source_language: str | None = None
    """For mBART, M2M100 and NLLB, the model's own code, such as `en_XX`, `en` or `eng_Latn`."""
    target_language: str | None = None
    """The same for the target."""
    decode: GenerationSettings = GenerationSettings()
    score: ScoreSettings = ScoreSettings()


class ClassSettings(TextSettings):
    classes: ClassList | None = None
    """The labels, from the most negative to the most positive. By default, those of the training
    data. With `epochs: 0`, what the corpus calls each of the model's outputs, in their order."""
    train: ClassTrainSettings = ClassTrainSettings()
    decode: DecodeSettings = DecodeSettings()


class DialogueSettings(HuggingFaceSettings):
    decode: ReplySettings = ReplySettings()


class PretrainedJob(Settings):
    task: Task
    folder: File | None = None


class CharactersJob(Settings):
    """The tokenizer and the training data alone decide which characters are added."""


class AlphabetJob(Settings):
    text: Normalization = Normalization()
