"""Decoding: what each conversation costs the model, and a sample reply from its middle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from seqmill.data.corpora.dialogue.conversation import MARKER, Conversation, turns_answered
from seqmill.data.dataset import Example
from seqmill.families.char_rnn.reading import read, start_state
from seqmill.families.family import Assets
from seqmill.models.char_rnn import predictor_of
from seqmill.models.settings.char_rnn import CharRnnSettings
from seqmill.search.replies.display import displayed
from seqmill.search.replies.sampling import Sampler
from seqmill.search.search import Output, Search

TURNS_SHOWN = 3


@dataclass
class Reply(Output):
    bits: float
    """Of the whole conversation."""


def reply_files(item: Conversation, output: Reply) -> dict[str, str]:
    prompt = item.turns[: turns_answered(len(item.turns))][-TURNS_SHOWN:]
    sample = "".join(f"{MARKER}{turn}\n" for turn in prompt) + f"model: {output.text}\n\n"
    return {"bits": f"{output.bits:.4f}\n", "samples.txt": sample}


class Responder(Search):
    def __init__(self, model: nn.Module, settings: CharRnnSettings, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self._predictor = predictor_of(model)
        self._sampler, self._seed = Sampler(self._predictor, settings.decode), settings.decode.seed

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Reply]:
        model = self._predictor
        prompts, rests = zip(*(self._halves(each["tokens"]) for each in examples), strict=True)
        start = start_state(model).repeat_interleave(len(examples), dim=0)
        nats, contexts = read(model, prompts, start)
        bits = (nats + read(model, rests, contexts)[0]) / math.log(2)

        beams = [self._sampler.beam(np.random.default_rng([self._seed, n])) for n in numbers]
        for _ in self._sampler.reply(contexts, beams):
            pass
        texts = (displayed(model.vocabulary.decode(beam.settled)) for beam in beams)
        return list(map(Reply, texts, bits.tolist()))

    def files(self, number: int, item: Conversation, output: Reply) -> dict[str, str]:
        return {**super().files(number, item, output), **reply_files(item, output)}

    def _halves(self, tokens: np.ndarray) -> list[np.ndarray]:
        """The turns to reply to, and the rest."""
        ends = 1 + np.flatnonzero(tokens == self._predictor.vocabulary.newline)
        is_closed = len(ends) > 1 and ends[-2] + 1 == ends[-1]  # By an empty line.
        answered = turns_answered(len(ends) - 1) if is_closed else len(ends)
        return np.split(tokens, [ends[answered - 1]])
