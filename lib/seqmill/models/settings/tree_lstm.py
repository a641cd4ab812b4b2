"""The sections of a `tree-lstm` experiment."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

from seqmill.data.corpora.labelled.labels import plain_label
from seqmill.families.family import FamilySettings
from seqmill.files.lines import Encoding
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import File, Positive, Proportion, Settings
from seqmill.training.settings import TrainSettings

DEFAULT_EMBEDDING = 300


def _to_label(given: Any) -> Any:
    return str(given).lower() if isinstance(given, bool) else plain_label(str(given))


def _all_different(classes: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(classes)) < len(classes):
        raise ValueError("a class stands twice")
    return classes


Label = Annotated[str, BeforeValidator(_to_label)]
ClassList = Annotated[tuple[Label, ...], Field(min_length=2), AfterValidator(_all_different)]


class WordSettings(Settings):
    lowercase: bool = False
    """Ignore case. Use this with vectors that have no capitals."""
    min_count: Positive | None = 2
    """A training word without a pretrained vector gets a random one if it occurs at least this
    often. Rarer words, or with `null` all such words, share the unknown word's vector."""
    encoding: Encoding | None = None
    """The encoding of the file `vectors` if it is not Unicode, such as `latin-1`."""


class ModelSettings(ExtensibleModelSettings):
    width: Positive = 300
    """The size of a node's state."""
    embedding: Positive | None = None
    """The size of a word's vector. By default that of `vectors`, or else 300."""
    dropout: Proportion = 0.25
    """Dropout on the word vectors, the cell's candidate and the classifier's input."""


class TreeTrainSettings(TrainSettings):
    """With the original's defaults."""

    batch_tokens: Positive | None = None
    """The most words in a batch, counting each tree as large as the largest."""
    max_seqs: Positive | None = 100
    """The most trees in a batch."""
    order: str = "random"
    """Trees need no padding, so sorting them gains nothing."""
    reduction: Literal["mean", "sum"] = "sum"
    """Whether an update's loss is divided by its number of labelled nodes."""
    optimizer: Literal["adamw", "adam", "adagrad", "muon"] = "adagrad"
    """Adagrad updates only the rows of a batch's words."""
    learning_rate: PositiveFloat = 0.05
    """The learning rate. The default suits Adagrad, while Adam and Muon need about 0.001."""
    warmup: NonNegativeFloat = 0.0
    """The length of the linear warm-up: a share of the training if below 1, and otherwise a number
    of updates."""
    decay: Literal["linear", "cosine", "exponential", "inverse_sqrt", "newbob", "none"] = "none"
    """How the learning rate falls after warm-up. `linear` and `cosine` reach 0 at the end."""
    clip_norm: PositiveFloat | None = None
    """Clip the gradient to this norm. `null` turns clipping off."""
    select_by: str = "root_accuracy"
    """The dev statistic that ranks epochs: `loss`, or one of the four accuracies."""


class DecodeSettings(Settings):
    unhashed = frozenset({"batch_tokens"})

    batch_tokens: Positive = 4000
    """Words decoded at a time. Not hashed."""


class ClassesJob(Settings):
    classes: tuple[Label, ...] | None = None


class VocabularyJob(Settings):
    lowercase: bool = False
    min_count: Positive | None = 2


class TreeLstmSettings(FamilySettings):
    vectors: File | None = None
    """Pretrained word vectors, in GloVe's text format, or in word2vec's text or binary format."""
    words: WordSettings = WordSettings()
    classes: ClassList | None = None
    """The labels, from the most negative to the most positive. By default they are those of the
    training data, which have an order only if they are numbers."""
    model: ModelSettings = ModelSettings()
    train: TreeTrainSettings = TreeTrainSettings()
    decode: DecodeSettings = DecodeSettings()
