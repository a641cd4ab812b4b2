"""From the network's logits to replies."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from seqmill.models.char_rnn import Predictor
from seqmill.models.hardware.devices import to_device
from seqmill.models.settings.char_rnn import DecodeSettings
from seqmill.search.replies.sampled_beam import SampledBeam


class Sampler:
    """Its states are [hypotheses, views, ...]. The first view knows the whole conversation. With
    `relevance` there is a second, which knows the current line alone."""

    def __init__(self, model: Predictor, settings: DecodeSettings) -> None:
        self._model, self._settings, self._vocabulary = model, settings, model.vocabulary

    def beam(self, random: np.random.Generator) -> SampledBeam:
        settings = self._settings
        return SampledBeam(settings.beam, self._vocabulary.newline, settings.max_length, random)

    def start(self, contexts: Tensor) -> tuple[np.ndarray, Tensor]:
        """For states between lines, the probabilities of a reply's first unit, and the states."""
        states = torch.stack([contexts] * (2 if self._settings.relevance else 1), dim=1)
        for token in (self._vocabulary.newline, *self._vocabulary.marker):
            probabilities, states = self.step([token] * len(states), states)
        return probabilities, states

    def step(self, tokens: Sequence[int], states: Tensor) -> tuple[np.ndarray, Tensor]:
        """Read one token for each hypothesis. Returns [hypotheses, units] and the next states."""
        ids, views = to_device(torch.tensor(tokens), states.device), states.shape[1]
        if views > 1:
            states = states.clone()
            ends_line = (ids == self._vocabulary.newline).view(-1, *[1] * (states.ndim - 2))
            states[:, 1].masked_fill_(ends_line, 0)
        logits, after = self._model.predict(
            ids.repeat_interleave(views)[None], states.flatten(0, 1)
        )
        by_view = logits.view(len(ids), views, -1).cpu().numpy().astype(np.float64)
        return self._probabilities(by_view), after.view_as(states)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Logits are log probabilities but for a constant, so one normalisation at the end does."""
        settings = self._settings
        scores = logits[:, 0] - settings.relevance * logits[:, -1]
        scores[:, self._vocabulary.unsaid] = -np.inf
        if 0 < settings.top_n < scores.shape[1]:
            unlikely = np.argpartition(-scores, settings.top_n)[:, settings.top_n :]
            np.put_along_axis(scores, unlikely, -np.inf, axis=1)
        weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / settings.temperature)
        return weights / weights.sum(axis=1, keepdims=True)

    def reply(self, contexts: Tensor, beams: Sequence[SampledBeam]) -> Iterator[None]:
        """Grow one beam from each context, all in one batch, and pause after each unit."""
        probabilities, states = self.start(contexts)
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
                continued = states[to_device(torch.tensor(rows), states.device)]
                probabilities, states = self.step(tokens, continued)
