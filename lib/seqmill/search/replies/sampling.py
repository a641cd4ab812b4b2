"""chatbot-rnn's replies: a sampled beam over a model's step scorer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from seqmill.data.corpora.dialogue.conversation import turns_answered
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import StepScorer
from seqmill.search.replies.display import displayed
from seqmill.search.replies.sampled_beam import SampledBeam
from seqmill.search.replies.search import Drawn, ReplySearch
from seqmill.tasks.outputs import Reply


class Sampler(ReplySearch):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode)
        self.vocabulary = members_of(model)[0].vocabulary

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Reply]:
        self._cache = dict[Any, Any]()  # So that each prompt is read once.
        return super().search(examples, numbers)

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        return self.model.token_scores(examples, cache=self._cache)

    def draw(self, examples: Sequence[Example], draws: list[np.random.Generator]) -> list[Drawn]:
        words, prompts = self.vocabulary, [self._prompt(each["tokens"]) for each in examples]
        beams = list(map(self.beam, draws))
        for _ in self.grow(prompts, beams, self._cache):
            pass
        return [
            Drawn(
                displayed(words.decode(beam.settled)),
                np.append(prompt, words.marker),
                [*beam.settled, words.newline],
            )
            for prompt, beam in zip(prompts, beams, strict=True)
        ]

    def beam(self, random: np.random.Generator) -> SampledBeam:
        return SampledBeam(
            self.decode.beam, self.vocabulary.newline, self.decode.max_length, random
        )

    def grow(
        self, prompts: list[np.ndarray], beams: Sequence[SampledBeam], cache: dict
    ) -> Iterator[None]:
        """Grow one beam after each prompt, all in one batch, and pause after each unit."""
        scorer = self.model.step_scorer([{"tokens": each} for each in prompts], cache=cache)
        rows = list(range(len(prompts)))
        self.step(scorer, [self.vocabulary.newline] * len(rows), rows, is_first=True)
        for token in self.vocabulary.marker:
            probabilities = self.step(scorer, [token] * len(rows), rows)
        while beams:
            rows, tokens, first = list[int](), list[int](), 0
            for beam in beams:
                end = first + len(beam.tails)
                parents, newest = beam.advance(probabilities[first:end])
                if not beam.is_done:
                    rows += [first + parent for parent in parents]
                    tokens += newest
                first = end
            yield
            if beams := [beam for beam in beams if not beam.is_done]:
                probabilities = self.step(scorer, tokens, rows)

    def step(
        self, scorer: StepScorer, tokens: list[int], parents: list[int], *, is_first: bool = False
    ) -> np.ndarray:
        """[hypotheses, units]: the probabilities with which each one's next unit is drawn."""
        relevance, top_n = self.decode.relevance, self.decode.top_n
        columns = 2 if relevance else 1  # Given the conversation, and given the current line alone.
        given = np.array([tokens, parents])[..., None].repeat(columns, axis=2)
        if not is_first:
            given[1] = given[1] * columns + np.arange(columns)
        found = scorer.step(*to_device(torch.from_numpy(given), self.device)).cpu().numpy()
        scores = (found[:, 0] - relevance * found[:, -1]).astype(np.float64)
        scores[:, self.vocabulary.unsaid] = -np.inf
        if 0 < top_n < scores.shape[1]:
            np.put_along_axis(scores, np.argpartition(-scores, top_n)[:, top_n:], -np.inf, axis=1)
        weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / self.decode.temperature)
        return weights / weights.sum(axis=1, keepdims=True)

    def _prompt(self, tokens: np.ndarray) -> np.ndarray:
        """The turns to reply to."""
        ends = 1 + np.flatnonzero(tokens == self.vocabulary.newline)
        is_closed = len(ends) > 1 and ends[-2] + 1 == ends[-1]  # By an empty line.
        return tokens[: ends[(turns_answered(len(ends) - 1) if is_closed else len(ends)) - 1]]
