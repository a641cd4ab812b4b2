"""From examples to words with their times."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from seqmill.encoded.dataset import Example
from seqmill.errors import UserError
from seqmill.families.deepspeech2.beam import BeamSearch, WordSearch
from seqmill.families.deepspeech2.decoder import BeamOptions, ScoredPath
from seqmill.families.deepspeech2.model import DeepSpeech2
from seqmill.families.deepspeech2.paths import labels_of, words_of
from seqmill.families.deepspeech2.settings import DeepSpeech2Settings
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, Hypothesis, SpeechSearch, Transcript
from seqmill.files.atomic import read_json
from seqmill.networks.devices import device_of, to_device
from seqmill.networks.ensemble import log_mean_exp, members_of


@torch.inference_mode()
def emissions_of(model: nn.Module, examples: Sequence[Example]) -> list[np.ndarray]:
    """For each example, log probabilities [frames, units + 1]. An ensemble's are of the mean."""
    members: list[DeepSpeech2] = members_of(model)
    batch = to_device(members[0].collate(examples), device_of(model))
    found = [member.emissions(batch.features, batch.lengths) for member in members]
    padded, lengths = log_mean_exp([emissions for emissions, _ in found]), found[0][1]
    rows = zip(padded.transpose(0, 1).cpu().numpy(), lengths.tolist(), strict=True)
    return [emissions[:length] for emissions, length in rows]


class Recognizer(SpeechSearch):
    """Beam search if the assets hold a language model with its tuning, and otherwise greedy."""

    def __init__(self, model: nn.Module, settings: DeepSpeech2Settings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._units, self._nbest = members_of(model)[0].units, decode.nbest
        self._beam_search = None
        if "tuning" in assets and decode.beam > 1:
            tuned = read_json(assets["tuning"] / TUNED_FILE)
            alpha = tuned["alpha"] if decode.alpha is None else decode.alpha
            beta = tuned["beta"] if decode.beta is None else decode.beta
            self._options = BeamOptions(decode.beam, decode.cutoff_top_n, alpha, beta)
            self._beam_search = BeamSearch.open(assets["language-model"], self._units)
        elif decode.nbest:
            raise UserError("`decode.nbest` needs a model with a `language_model`")

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return list(map(self._transcript, emissions_of(self.model, examples)))

    def _transcript(self, emissions: np.ndarray) -> Transcript:
        if not self._beam_search:
            return Transcript.of(words_of(emissions.argmax(axis=1), emissions, self._units))
        paths = self._beam_search.paths(emissions, self._options)
        best = next(paths)
        transcript = Transcript.of(words_of(best.path, emissions, self._units))
        if self._nbest:
            by_text: dict[str, Hypothesis] = {}  # Several paths may spell the same words.
            for hypothesis in map(self._hypothesis, [best, *paths]):
                by_text.setdefault(hypothesis.text, hypothesis)
            transcript.hypotheses = list(by_text.values())[: self._nbest]
        return transcript

    def _hypothesis(self, found: ScoredPath) -> Hypothesis:
        blank = len(self._units)
        words = self._units.decode(labels_of(found.path, blank)).split()
        is_by_word = isinstance(self._beam_search, WordSearch)
        length = len(words) if is_by_word else int(np.count_nonzero(found.path != blank))
        # The total sums over paths, so the acoustic score cannot be read off this one path.
        alpha, beta = self._options.alpha, self._options.beta
        acoustic = found.score - alpha * found.language_model - beta * length
        features = {"acoustic": acoustic, "language_model": found.language_model, "length": length}
        return Hypothesis(" ".join(words), features, found.score)
