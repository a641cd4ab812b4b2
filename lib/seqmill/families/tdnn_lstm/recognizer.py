"""From examples to words with their times."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from seqmill.encoded.dataset import Example
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, SpeechSearch, Transcript
from seqmill.families.tdnn_lstm.decoder import GraphDecoder
from seqmill.families.tdnn_lstm.model import TdnnLstm
from seqmill.families.tdnn_lstm.settings import TdnnLstmSettings
from seqmill.files.atomic import read_json
from seqmill.networks.ensemble import log_mean_exp, members_of


class Recognizer(SpeechSearch):
    def __init__(self, model: nn.Module, settings: TdnnLstmSettings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._members: list[TdnnLstm] = members_of(model)
        self._decoder, self._nbest = GraphDecoder(assets, decode), decode.nbest
        self._lm_weight = decode.lm_weight or read_json(assets["tuning"] / TUNED_FILE)["lm_weight"]

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        by_member = [member.scores_of(examples) for member in self._members]
        return [self._transcript(self._mean(scores)) for scores in zip(*by_member, strict=True)]

    def _mean(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        if self._members[0].is_ctc:
            return log_mean_exp(list(map(torch.from_numpy, scores))).numpy()
        return np.mean(scores, axis=0)  # LF-MMI's scores are not normalised, so as in Kaldi.

    def _transcript(self, scores: np.ndarray) -> Transcript:
        transcript = Transcript.of(self._decoder.words(scores, self._lm_weight))
        if self._nbest:
            transcript.hypotheses = self._decoder.hypotheses(scores, self._lm_weight, self._nbest)
        return transcript
