"""From examples to words with their times."""

from collections.abc import Sequence

import numpy as np
import torch

from seqmill.encoded.dataset import Example
from seqmill.families.deepspeech2.beam import BeamOptions, BeamSearch
from seqmill.families.deepspeech2.model import DeepSpeech2
from seqmill.families.deepspeech2.paths import words_of
from seqmill.families.deepspeech2.settings import DeepSpeech2Settings
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, SpeechSearch, Transcript
from seqmill.files.atomic import read_json
from seqmill.networks.devices import to_device


@torch.inference_mode()
def emissions_of(model: DeepSpeech2, examples: Sequence[Example]) -> list[np.ndarray]:
    """For each example, log probabilities [frames, units + 1]."""
    batch = to_device(model.collate(examples), model.output.weight.device)
    padded, lengths = model.emissions(batch.features, batch.lengths)
    rows = zip(padded.transpose(0, 1).cpu().numpy(), lengths.tolist(), strict=True)
    return [emissions[:length] for emissions, length in rows]


class Recognizer(SpeechSearch):
    """Beam search if the assets hold a language model with its tuning, and otherwise greedy."""

    model: DeepSpeech2

    def __init__(self, model: DeepSpeech2, settings: DeepSpeech2Settings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._beam_search = None
        if "tuning" in assets and decode.beam > 1:
            tuned = read_json(assets["tuning"] / TUNED_FILE)
            alpha = tuned["alpha"] if decode.alpha is None else decode.alpha
            beta = tuned["beta"] if decode.beta is None else decode.beta
            self._options = BeamOptions(decode.beam, decode.cutoff_top_n, alpha, beta)
            self._beam_search = BeamSearch.open(assets["language-model"], model.units)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return list(map(self._transcript, emissions_of(self.model, examples)))

    def _transcript(self, emissions: np.ndarray) -> Transcript:
        if self._beam_search:
            path = self._beam_search.best_path(emissions, self._options)
        else:
            path = emissions.argmax(axis=1)
        return Transcript.of(words_of(path, emissions, self.model.units))
