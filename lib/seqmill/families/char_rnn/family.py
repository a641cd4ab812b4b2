"""The character-level chatbot's registration."""

from typing import ClassVar

from seqmill.corpora.dialogue.conversation import Conversation
from seqmill.errors import UserError
from seqmill.families.char_rnn.settings import CharRnnSettings
from seqmill.families.family import Family, Preparation
from seqmill.settings import Settings
from seqmill.text.settings import BpeJob


class CharRnnFamily(Family):
    name = "char-rnn"
    item = Conversation
    settings = CharRnnSettings

    encoder = "seqmill.families.char_rnn.vocabulary:encode_conversations"
    model = "seqmill.families.char_rnn.model:CharRnn"
    search = "seqmill.families.char_rnn.responder:Responder"
    scorer = "seqmill.families.char_rnn.scores:score_conversations"
    chat = "seqmill.families.char_rnn.chat:Chat"

    scores_lines = False
    sections: ClassVar[dict[str, tuple[str, ...]]] = {**Family.sections, "score": ()}

    def preparations(self, settings: CharRnnSettings) -> dict[str, Preparation]:
        baselines = Preparation(
            "character-baselines",
            "seqmill.families.char_rnn.baselines:learn_baselines",
            Settings(),
            serves=("score",),
        )
        if settings.bpe:
            job = BpeJob(**dict(settings.bpe))
            units = {"bpe": Preparation("bpe", "seqmill.text.bpe:learn_bpe", job, step="bpe")}
        else:
            learn = "seqmill.families.char_rnn.vocabulary:learn_alphabet"
            units = {"alphabet": Preparation("alphabet", learn, settings.alphabet)}
        return {**units, "baselines": baselines}

    def check(self, settings: CharRnnSettings) -> None:
        if settings.bpe and settings.alphabet.size:
            raise UserError("`alphabet.size` has no effect with `bpe`")
        if settings.train.max_length:
            raise UserError("`train.max_length` has no meaning in running text")

    def dropout_sites(self, settings: CharRnnSettings) -> list[str]:
        layers = (f"layers.{index}.dropout" for index in range(settings.model.layers))
        return ["embedding_dropout", *layers]
