"""A conversation as running text, in characters or subwords."""

from typing import Any

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.text.settings import BpeJob
from seqmill.data.views.subwords import bpe_preparation
from seqmill.data.views.view import View
from seqmill.errors import UserError


class Turns(View):
    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.views.alphabet import Vocabulary

        self._vocabulary = Vocabulary.open(assets)

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        if settings.bpe:
            return {"bpe": bpe_preparation(BpeJob(**dict(settings.bpe)))}
        learn = "seqmill.data.views.alphabet:learn_alphabet"
        return {"alphabet": Preparation("alphabet", learn, settings.alphabet)}

    @classmethod
    def check(cls, settings: Any) -> None:
        if settings.bpe and settings.alphabet.size:
            raise UserError("`alphabet.size` has no effect with `bpe`")

    def encode(self, item: Conversation) -> Example:
        return {"tokens": self._vocabulary.encode(item)}
