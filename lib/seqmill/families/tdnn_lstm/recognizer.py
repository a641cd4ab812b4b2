"""From examples to words with their times."""

from collections.abc import Sequence

from seqmill.encoded.dataset import Example
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, SpeechSearch, Transcript
from seqmill.families.tdnn_lstm.decoder import GraphDecoder
from seqmill.families.tdnn_lstm.model import TdnnLstm
from seqmill.families.tdnn_lstm.settings import TdnnLstmSettings
from seqmill.files.atomic import read_json


class Recognizer(SpeechSearch):
    model: TdnnLstm

    def __init__(self, model: TdnnLstm, settings: TdnnLstmSettings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._decoder = GraphDecoder(assets, decode)
        self._lm_weight = decode.lm_weight or read_json(assets["tuning"] / TUNED_FILE)["lm_weight"]

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return [
            Transcript.of(self._decoder.words(scores, self._lm_weight))
            for scores in self.model.scores_of(examples)
        ]
