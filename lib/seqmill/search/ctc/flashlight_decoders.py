"""The CTC decoders of flashlight-text, which score words with KenLM."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from flashlight.lib.text import decoder as flashlight

from seqmill.data.text.arpa import UNKNOWN
from seqmill.data.text.language_model import LanguageModel
from seqmill.data.text.units import Characters
from seqmill.search.ctc.decoder import BEAM_THRESHOLD, BeamOptions, Lexicon, ScoredPath


class WordDecoder:
    def __init__(self, model: LanguageModel, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._model = model.load_kenlm([*lexicon.words, UNKNOWN])
        self._trie = flashlight.Trie(lexicon.blank + 1, lexicon.between_words)
        no_context = self._model.start(True)
        for word, spelling in lexicon.spellings:
            self._trie.insert(spelling, word, self._model.score(no_context, word)[1])
        self._trie.smear(flashlight.SmearingMode.MAX)  # Half a word is scored by its best end.

    def decode(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        lexicon, unknown = self._lexicon, len(self._lexicon.words)
        settings = flashlight.LexiconDecoderOptions(
            **_settings(options, lexicon.sum_paths), word_score=options.beta, unk_score=-math.inf
        )
        silence, blank = lexicon.between_words, lexicon.blank
        decoder = flashlight.LexiconDecoder(
            settings, self._trie, self._model, silence, blank, unknown, [], False
        )
        return _decode(decoder, emissions)


class CharacterDecoder:
    def __init__(self, model: LanguageModel, units: Characters) -> None:
        self._space, self._blank = units.space, len(units)
        self._model = model.load_kenlm(units.names)

    def decode(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        settings = flashlight.LexiconFreeDecoderOptions(**_settings(options, sum_paths=True))
        decoder = flashlight.LexiconFreeDecoder(settings, self._model, self._space, self._blank, [])
        return _decode(decoder, emissions)


def _settings(options: BeamOptions, sum_paths: bool) -> dict[str, Any]:
    return {
        "beam_size": options.beam,
        "beam_size_token": options.cutoff_top_n,
        "beam_threshold": BEAM_THRESHOLD,
        "lm_weight": options.alpha,
        "sil_score": 0.0,
        "log_add": sum_paths,
        "criterion_type": flashlight.CriterionType.CTC,
    }


def _decode(decoder: Any, emissions: np.ndarray) -> Iterator[ScoredPath]:
    for found in decoder.decode(emissions.ctypes.data, *emissions.shape):
        path = np.array(found.tokens[1:-1])  # flashlight adds a frame at each end.
        yield ScoredPath(path, found.lmScore, found.score)
