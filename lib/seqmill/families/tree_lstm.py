"""`tree-lstm`: the class of every node of a parse tree."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from seqmill.data.classes import ClassList
from seqmill.data.text.settings import WordSettings
from seqmill.data.views.trees import LabelledTree
from seqmill.families.family import Family, FamilySettings
from seqmill.models.settings.tree_lstm import ModelSettings
from seqmill.search.methods import BestClass
from seqmill.search.settings import DecodeSettings
from seqmill.settings import PREPARED, File, Positive
from seqmill.tasks.classification import Classification
from seqmill.training.settings import TrainSettings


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


class TreeDecodeSettings(DecodeSettings):
    batch_tokens: Positive = 4000
    """Words decoded at a time. Not hashed."""


class TreeLstmSettings(FamilySettings):
    vectors: Annotated[File | None, PREPARED] = None
    """Pretrained word vectors, in GloVe's text format, or in word2vec's text or binary format."""
    words: Annotated[WordSettings, PREPARED] = WordSettings()
    classes: Annotated[ClassList | None, PREPARED] = None
    """The labels, from the most negative to the most positive. By default they are those of the
    training data, which have an order only if they are numbers."""
    model: ModelSettings = ModelSettings()
    train: TreeTrainSettings = TreeTrainSettings()
    decode: TreeDecodeSettings = TreeDecodeSettings()


class TreeLstmFamily(Family):
    name, settings = "tree-lstm", TreeLstmSettings
    task, views, search = Classification, (LabelledTree,), BestClass
    model = "seqmill.models.tree_lstm:TreeLstm"
    statistics = ("loss", *Classification.score_names)
