"""From a CTC model's frame scores to words with their times."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.text.ctc_paths import labels_of
from seqmill.data.text.language_model import LanguageModel
from seqmill.models.ensemble import members_of
from seqmill.search.ctc.decoder import BeamOptions, ScoredPath
from seqmill.search.ctc.prefix import PlainSearch, PrefixSearch
from seqmill.search.ctc.words import words_of
from seqmill.search.speech import SpeechSearch, best_different
from seqmill.search.tuning import Grid, grid_of, read_tuned, scaled, shifted, weights_for
from seqmill.tasks.outputs import NbestEntry, Transcript


class CtcSearch(SpeechSearch):
    """Prefix beam search, with the language model if there is one and it helped on dev."""

    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        self._decode = decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._units, self.nbest, self._beam = members_of(model)[0].units, decode.nbest, decode.beam
        self._language_model = assets.get("language-model")
        self.weights, tuned = weights_for(decode, assets, "alpha", "beta"), read_tuned(assets)
        why_greedy = None
        if not (self._language_model or decode.nbest or decode.has_plain_beam):
            why_greedy = "the model has no `language_model`"
        elif decode.beam == 1:
            why_greedy = "`beam` is 1"
        elif tuned and decode.alpha is None and decode.beta is None and self._does_harm(tuned):
            why_greedy = "the language model did harm on dev. Set `alpha` to use it anyway."
        self._is_greedy = bool(why_greedy)
        if why_greedy:
            unused = ["alpha", "beta", "cutoff_top_n", *["beam"] * (decode.beam > 1)]
            self.ignored = dict.fromkeys(unused, f"the search is greedy: {why_greedy}")
        self._prefixes: PrefixSearch = PlainSearch()
        if self._language_model and (decode.nbest or not why_greedy):
            self._prefixes = PrefixSearch.open(self._language_model, self._units)

    @cached_property
    def _deciding_rates(self) -> tuple[str, str]:
        """The error rate that tuning minimises, and the one that breaks ties."""
        is_of_words = self._language_model and LanguageModel(self._language_model).unit == "words"
        return ("wer", "cer") if is_of_words else ("cer", "wer")

    def _does_harm(self, tuned: dict[str, Any]) -> bool:
        return tuned[self._deciding_rates[0]] > tuned["greedy"][self._deciding_rates[0]]

    def start_tuning(self, tuning: Any) -> Grid:
        assert self._language_model
        if self._is_greedy:  # A family's default `beam` may be 1.
            self._prefixes = PrefixSearch.open(self._language_model, self._units)
        self._beam, self._is_greedy = tuning.beam or self._beam, False
        grid = grid_of(tuning, itemgetter(*self._deciding_rates), alpha=scaled, beta=shifted)
        grid.baselines["greedy"] = {}
        return grid

    def transcribe(self, examples: Sequence[Example]) -> Callable[[], list[Transcript]]:
        emissions = self.model.frame_scores(examples)
        return lambda: list(map(self._transcript, emissions))

    def _transcript(self, emissions: np.ndarray) -> Transcript:
        greedy = emissions.argmax(axis=1)
        if (self._is_greedy and not self.nbest) or (self._language_model and not self.weights):
            return Transcript.of(words_of(greedy, emissions, self._units))
        options = BeamOptions(self._beam, self._decode.cutoff_top_n, **self.weights)
        paths = self._prefixes.paths(emissions, options)
        best = next(paths)
        path = greedy if self._is_greedy else best.path
        transcript = Transcript.of(words_of(path, emissions, self._units))
        if self.nbest:
            entries = (self._entry(found, options) for found in chain([best], paths))
            transcript.nbest_entries = best_different(entries, self.nbest)
        return transcript

    def _entry(self, found: ScoredPath, options: BeamOptions) -> NbestEntry:
        blank = len(self._units)
        words = self._units.decode(labels_of(found.path, blank)).split()
        length = self._prefixes.length_of(found.path, words, blank)
        # The total sums over paths, so the acoustic score cannot be read off this one path.
        acoustic = found.score - options.alpha * found.language_model - options.beta * length
        features = {"acoustic": acoustic, "language_model": found.language_model, "length": length}
        return NbestEntry(" ".join(words), features, found.score)
