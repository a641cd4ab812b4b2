"""Conversations, scored by the bits that they cost the model and by the variety of its replies."""

from typing import Any

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.part import Preparation
from seqmill.settings import Settings
from seqmill.tasks.task import WITHOUT_AUDIO, Task


class Dialogue(Task):
    name, item = "dialogue", Conversation
    scorer = "seqmill.scoring.dialogue:score_conversations"
    score_names = ("bits_per_char", "bits_saved", "distinct_1", "distinct_2")
    lower_is_better, scores_lines = ("bits_per_char",), False
    meaningless = WITHOUT_AUDIO | {"language_model": "the model is itself a language model"}

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        learn = "seqmill.scoring.character_baselines:learn_baselines"
        return {
            "baselines": Preparation("character-baselines", learn, Settings(), serves=("score",))
        }
