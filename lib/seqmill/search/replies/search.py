"""What a conversation costs a model, and the replies that it draws in its middle."""

import math
from abc import abstractmethod
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from seqmill.data.alterations import Alteration
from seqmill.data.dataset import Example
from seqmill.search.search import Search
from seqmill.tasks.outputs import NbestEntry, Reply


class Drawn(NamedTuple):
    text: str
    prompt: np.ndarray
    tokens: list[int]
    """Those that follow the prompt, with the one that ends the reply."""
    alterations: Set[Alteration] = frozenset()


class ReplySearch(Search):
    def __init__(self, model: nn.Module, decode: Any) -> None:
        super().__init__(model, decode.batch_tokens)
        self.decode = decode

    @abstractmethod
    def draw(self, examples: Sequence[Example], draws: list[np.random.Generator]) -> list[Drawn]:
        """One reply for each example, each by its own generator."""

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Of examples that start with the prompts of the last `draw`."""
        return self.model.token_scores(examples)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Reply]:
        draws = [np.random.default_rng([self.decode.seed, number]) for number in numbers]
        rounds = [self.draw(examples, draws) for _ in range(self.decode.nbest or 1)]
        replies = [
            Reply(drawn.text, -float(scores.sum()) / math.log(2), alterations=drawn.alterations)
            for drawn, scores in zip(rounds[0], self.token_scores(examples), strict=True)
        ]
        if self.decode.nbest:
            for reply, *entries in zip(replies, *map(self._entries, rounds), strict=True):
                reply.nbest_entries = entries
        return replies

    def _entries(self, replies: list[Drawn]) -> list[NbestEntry]:
        whole = [{"tokens": np.append(reply.prompt, reply.tokens)} for reply in replies]
        scored = zip(replies, self.token_scores(whole), strict=True)
        totals = [(reply.text, float(each[-len(reply.tokens) :].sum())) for reply, each in scored]
        return [NbestEntry(text, {"log_probability": total}, total) for text, total in totals]
