"""A conversation with any dialogue model, through `predict`."""

from collections.abc import Iterator
from typing import Any

from seqmill.data.corpora.dialogue.conversation import as_turn
from seqmill.engine.trained.model import TrainedModel


class Chat:
    """The partner of `seqmill chat`, who remembers the turns so far."""

    def __init__(self, trained: TrainedModel, decode: dict[str, Any]) -> None:
        self._trained, self._decode = trained, {"temperature": 1.0, "seed": 1} | decode
        self._turns: list[str] = []
        trained.search(self._decode)  # A wrong setting is reported before anything is typed.

    def respond(self, line: str) -> Iterator[str]:
        if line.strip() == "--reset":
            self._turns.clear()
            yield "The conversation is forgotten."
        elif line.strip() == "--help":
            yield "--reset forgets the conversation. Any other line is your turn."
        elif turn := as_turn(line):
            decode = self._decode | {"seed": self._decode["seed"] + len(self._turns)}
            [reply] = self._trained.predict([[*self._turns, turn]], **decode)
            self._turns += [turn, reply]
            yield reply
