"""From examples to words with their times."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from seqmill.data.dataset import Example
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, SpeechSearch, Transcript
from seqmill.files.atomic import read_json
from seqmill.models.ensemble import log_mean_exp, members_of
from seqmill.models.settings.tdnn_lstm import TdnnLstmSettings
from seqmill.models.tdnn_lstm import TdnnLstm
from seqmill.search.graph.decoder import GraphDecoder


def scores_of(model: nn.Module, examples: Sequence[Example]) -> list[np.ndarray]:
    """For each example, the scores [frames, outputs] of a model, or the mean of an ensemble's."""
    members: list[TdnnLstm] = members_of(model)
    by_example = zip(*(member.scores_of(examples) for member in members), strict=True)
    if members[0].is_ctc:
        return [log_mean_exp(list(map(torch.from_numpy, each))).numpy() for each in by_example]
    # LF-MMI's scores are not normalised, so they are averaged as they are, as in Kaldi.
    return [np.mean(each, axis=0) for each in by_example]


class Recognizer(SpeechSearch):
    def __init__(self, model: nn.Module, settings: TdnnLstmSettings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._decoder, self._nbest = GraphDecoder(assets, decode), decode.nbest
        self._lm_weight = decode.lm_weight or read_json(assets["tuning"] / TUNED_FILE)["lm_weight"]

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return list(map(self._transcript, scores_of(self.model, examples)))

    def _transcript(self, scores: np.ndarray) -> Transcript:
        transcript = Transcript.of(self._decoder.words(scores, self._lm_weight))
        if self._nbest:
            transcript.hypotheses = self._decoder.hypotheses(scores, self._lm_weight, self._nbest)
        return transcript
