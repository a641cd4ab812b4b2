"""`char-rnn`: a chatbot that writes character by character, after chatbot-rnn."""

from typing import Annotated, Literal

from pydantic import PositiveFloat

from seqmill.data.text.settings import AlphabetSettings, SubwordSettings
from seqmill.data.views.turns import Turns
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings
from seqmill.models.settings.char_rnn import ModelSettings
from seqmill.search.methods import SampledBeams
from seqmill.search.settings import SamplingSettings
from seqmill.settings import PREPARED, Positive
from seqmill.tasks.dialogue import Dialogue
from seqmill.training.settings import TrainSettings


class StreamSettings(TrainSettings):
    order: Literal["stream"] = "stream"
    """Each row of a batch goes on where it stopped in the batch before, from the same state."""
    max_seqs: Positive | None = 32
    """The rows of a batch. Each row reads its own stretch of the text."""
    batch_tokens: Positive | None = 1024
    """The units in a batch: its rows times the length of truncated backpropagation through time."""
    learning_rate: PositiveFloat = 0.005
    """The peak learning rate, which is reached at the end of warm-up."""


class CharRnnSettings(FamilySettings):
    alphabet: Annotated[AlphabetSettings, PREPARED] = AlphabetSettings()
    bpe: Annotated[SubwordSettings | None, PREPARED] = None
    """Use BPE subwords as units. By default, the units are characters."""
    model: ModelSettings = ModelSettings()
    train: StreamSettings = StreamSettings()
    decode: SamplingSettings = SamplingSettings()


class CharRnnFamily(Family):
    name, settings = "char-rnn", CharRnnSettings
    task, views, search = Dialogue, (Turns,), SampledBeams
    model = "seqmill.models.char_rnn:CharRnn"
    chat = "seqmill.engine.trained.chatbot:ChatbotChat"

    def check(self, settings: CharRnnSettings) -> None:
        if settings.train.max_length:
            raise UserError("`train.max_length` has no meaning in running text")
        super().check(settings)
