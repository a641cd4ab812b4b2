"""From a model's frame scores, through the decoding graph, to words with their times."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.search.graph.decoder import GraphDecoder
from seqmill.search.speech import SpeechSearch
from seqmill.search.tuning import Grid, dev_error, grid_of, scaled, weights_for
from seqmill.tasks.outputs import Transcript


class GraphSearch(SpeechSearch):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._decoder, self.nbest = GraphDecoder(assets, decode), decode.nbest
        self.weights = weights_for(decode, assets, "lm_weight")

    def start_tuning(self, tuning: Any) -> Grid:
        grid = grid_of(tuning, dev_error, lm_weight=scaled)
        grid.tie = lambda trial: abs(math.log(trial["lm_weight"]))  # The nearest to 1 wins.
        return grid

    def transcribe(self, examples: Sequence[Example]) -> Callable[[], list[Transcript]]:
        scores = self.model.graph_scores(examples)
        return lambda: list(map(self._transcript, scores))

    def _transcript(self, scores: np.ndarray) -> Transcript:
        weight = self.weights["lm_weight"]
        transcript = Transcript.of(self._decoder.words(scores, weight))
        if self.nbest:
            transcript.nbest_entries = self._decoder.hypotheses(scores, weight, self.nbest)
        return transcript
