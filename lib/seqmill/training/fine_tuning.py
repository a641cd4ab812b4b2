"""The `train` section of pretrained models, with defaults that suit fine-tuning."""

from pydantic import PositiveFloat

from seqmill.settings import Positive
from seqmill.training.settings import Beta, TrainSettings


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
