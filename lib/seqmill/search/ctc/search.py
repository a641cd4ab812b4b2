"""From examples to words with their times."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.text.ctc_paths import labels_of, words_of
from seqmill.data.text.language_model import LanguageModel
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.families.speech.search import TUNED_FILE, Hypothesis, SpeechSearch, Transcript
from seqmill.files.atomic import read_json
from seqmill.models.deepspeech2 import DeepSpeech2
from seqmill.models.ensemble import log_mean_exp, members_of
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.settings.deepspeech2 import DeepSpeech2Settings
from seqmill.search.ctc.decoder import BeamOptions, ScoredPath
from seqmill.search.ctc.prefix import BeamSearch, WordSearch


@torch.inference_mode()
def emissions_of(model: nn.Module, examples: Sequence[Example]) -> list[np.ndarray]:
    """For each example, log probabilities [frames, units + 1]. An ensemble's are of the mean."""
    members: list[DeepSpeech2] = members_of(model)
    batch = to_device(members[0].collate(examples), device_of(model))
    found = [member.emissions(batch.features, batch.lengths) for member in members]
    padded, lengths = log_mean_exp([emissions for emissions, _ in found]), found[0][1]
    rows = zip(padded.transpose(0, 1).cpu().numpy(), lengths.tolist(), strict=True)
    return [emissions[:length] for emissions, length in rows]


def deciding_rates(assets: Assets) -> tuple[str, str]:
    """The error rate that tuning minimises, and the one that breaks ties."""
    is_of_words = LanguageModel(assets["language-model"]).unit == "words"
    return ("wer", "cer") if is_of_words else ("cer", "wer")


def does_harm(tuned: dict[str, Any], assets: Assets) -> bool:
    """Whether greedy search beat the language model on dev, even with its best weights."""
    rate = deciding_rates(assets)[0]
    return tuned[rate] > tuned["greedy"][rate]


class Recognizer(SpeechSearch):
    """Beam search if the assets hold a language model that helped on dev, and otherwise greedy."""

    def __init__(self, model: nn.Module, settings: DeepSpeech2Settings, assets: Assets) -> None:
        decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._units, self._nbest = members_of(model)[0].units, decode.nbest
        tuned = read_json(assets["tuning"] / TUNED_FILE) if "tuning" in assets else None
        why_greedy = None
        if not tuned:
            why_greedy = "the model has no `language_model`"
        elif decode.beam == 1:
            why_greedy = "`beam` is 1"
        elif decode.alpha is None and decode.beta is None and does_harm(tuned, assets):
            why_greedy = "the language model did harm on dev. Set `alpha` to use it anyway."
        if why_greedy:
            unused = ["alpha", "beta", "cutoff_top_n", *["beam"] * (decode.beam > 1)]
            self.ignored = dict.fromkeys(unused, f"the search is greedy: {why_greedy}")
        self._is_greedy, self._beam_search = bool(why_greedy), None
        if tuned and (decode.nbest or not self._is_greedy):
            alpha = tuned["alpha"] if decode.alpha is None else decode.alpha
            beta = tuned["beta"] if decode.beta is None else decode.beta
            self._options = BeamOptions(decode.beam, decode.cutoff_top_n, alpha, beta)
            self._beam_search = BeamSearch.open(assets["language-model"], self._units)
        elif decode.nbest:
            raise UserError("`decode.nbest` needs a model with a `language_model`")

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return list(map(self._transcript, emissions_of(self.model, examples)))

    def _transcript(self, emissions: np.ndarray) -> Transcript:
        greedy = emissions.argmax(axis=1)
        if not self._beam_search:
            return Transcript.of(words_of(greedy, emissions, self._units))
        paths = self._beam_search.paths(emissions, self._options)
        best = next(paths)
        path = greedy if self._is_greedy else best.path
        transcript = Transcript.of(words_of(path, emissions, self._units))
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
