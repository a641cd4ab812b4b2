"""CTC prefix beam search in NumPy, for where flashlight-text is not installed.

It merges and prunes hypotheses by flashlight's rules, so that both find the same transcripts with
the same scores. Each frame extends the whole beam at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from seqmill.data.text.arpa import END
from seqmill.data.text.language_model import LanguageModel
from seqmill.data.text.ngram_model import NO_CONTEXT
from seqmill.data.text.units import Characters
from seqmill.search.ctc.decoder import BEAM_THRESHOLD, BeamOptions, Lexicon, ScoredPath

ROOT, NO_WORD = 0, -1

# A beam is an array of these records.
HYPOTHESIS = np.dtype(
    [
        ("score", np.float64),
        ("lm_score", np.float64),  # log10, before alpha.
        ("lm_state", np.int64),
        ("history", np.uint64),  # A hash of all tokens that the language model has scored.
        ("node", np.int64),  # How far the current word is spelled, in the prefix tree.
        ("unit", np.int64),  # That of the last frame.
        ("after_blank", np.int64),  # 1 if that frame was a blank which ended no word.
        ("parent", np.int64),  # The index of the hypothesis in the previous frame's beam.
    ]
)


class _BeamDecoder(ABC):
    def __init__(self, model: LanguageModel, first_unit: int, blank: int, sum_paths: bool) -> None:
        self._model = model.load_arpa()
        self._first_unit, self._blank, self._sum_paths = first_unit, blank, sum_paths

    @abstractmethod
    def _extend(
        self, beam: np.ndarray, frame: np.ndarray, units: np.ndarray, options: BeamOptions
    ) -> np.ndarray:
        """The candidates after one more frame, in which only `units` may start."""

    def decode(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        beam = np.zeros(1, HYPOTHESIS)
        beam["lm_state"], beam["unit"] = self._model.start_state, self._first_unit
        likeliest = np.argsort(-emissions, axis=1, kind="stable")[:, : options.cutoff_top_n]
        back_pointers = []
        for frame, units in zip(emissions, np.sort(likeliest), strict=True):
            beam["parent"] = np.arange(len(beam))
            beam = self._prune(self._extend(beam, frame, units, options), options.beam)
            back_pointers.append((beam["unit"].copy(), beam["parent"].copy()))
        beam["parent"] = np.arange(len(beam))
        beam = self._prune(self._end_sentence(beam, options.alpha), options.beam)

        paths, rows = np.empty((len(beam), len(emissions)), np.int64), beam["parent"]
        for time, (units, parents) in reversed(list(enumerate(back_pointers))):
            paths[:, time], rows = units[rows], parents[rows]
        return map(ScoredPath, paths, beam["lm_score"].tolist(), beam["score"].tolist())

    def _end_sentence(self, beam: np.ndarray, alpha: float) -> np.ndarray:
        if (has_whole_words := beam["node"] == ROOT).any():
            beam = beam[has_whole_words]
        self._score_tokens(beam, self._model.word_ids([END]).repeat(len(beam)), alpha)
        beam["unit"] = beam["after_blank"] = 0  # Hypotheses that differ only in these now merge.
        return beam

    def _score_tokens(self, hypotheses: np.ndarray, tokens: np.ndarray, alpha: float) -> None:
        """Add the language model's score for one more word or character, in place."""
        scores, hypotheses["lm_state"] = self._model.score(hypotheses["lm_state"], tokens)
        _add_lm_score(hypotheses, scores, alpha)

    def _prune(self, candidates: np.ndarray, size: int) -> np.ndarray:
        """Merge the candidates that have the same future, and keep the best, best first."""
        scores = candidates["score"]
        best = np.fmax.reduce(scores, initial=-np.inf)
        candidates = candidates.take(np.flatnonzero(scores >= best - BEAM_THRESHOLD))
        if not len(candidates):
            return candidates
        place = candidates["node"] * (self._blank + 1) + candidates["unit"]
        keys = _hash(candidates["history"], 2 * place + candidates["after_blank"])
        order = np.lexsort((-candidates["score"], keys))
        keys = keys[order]
        # Each group of equal keys starts with its best candidate, which lends the group its path.
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        scores = candidates["score"][order]
        scores = np.logaddexp.reduceat(scores, starts) if self._sum_paths else scores[starts]
        kept = np.argsort(-scores)[:size]
        beam = candidates.take(order[starts[kept]])
        beam["score"] = scores[kept]
        return beam


class WordDecoder(_BeamDecoder):
    def __init__(self, model: LanguageModel, lexicon: Lexicon) -> None:
        super().__init__(model, lexicon.between_words, lexicon.blank, lexicon.sum_paths)
        word_ids = self._model.word_ids(lexicon.words)
        unigram_scores = self._model.score(np.full(len(word_ids), NO_CONTEXT), word_ids)[0]

        # A prefix tree of the spellings. The key of an arc is made of its node and its unit.
        children: dict[int, int] = {}
        look_ahead, words = [0.0], [NO_WORD]
        for word, spelling in lexicon.spellings:
            node, score = ROOT, float(unigram_scores[word])
            for unit in spelling:
                node = children.setdefault(node * (self._blank + 1) + unit, len(words))
                if node == len(words):
                    words.append(NO_WORD)
                    look_ahead.append(score)
                look_ahead[node] = max(look_ahead[node], score)
            words[node] = word_ids[word]
        self._arc_keys, self._arc_ends = np.array(sorted(children.items())).T.copy()
        self._words = np.array(words)
        """The word that ends at each node."""
        self._look_ahead = np.array(look_ahead)
        """Half a word is scored in advance, by the best 1-gram that it can become."""
        self._has_children = np.zeros(len(words), bool)
        self._has_children[self._arc_keys // (self._blank + 1)] = True

    def _extend(
        self, beam: np.ndarray, frame: np.ndarray, units: np.ndarray, options: BeamOptions
    ) -> np.ndarray:
        keys = beam["node"][:, None] * (self._blank + 1) + units  # [beam, units]
        arcs = self._arc_keys.searchsorted(keys, side="right") - 1
        rows, columns = np.nonzero(self._arc_keys[arcs] == keys)
        nodes, units = self._arc_ends[arcs[rows, columns]], units[columns]
        is_repeat = units == beam["unit"][rows]
        is_in_word = beam["node"] != ROOT

        moved = _emit(beam.take(rows), units, frame)
        _add_lm_score(moved, -self._look_ahead[moved["node"]], options.alpha)

        within = np.flatnonzero(self._has_children[nodes] & ~is_repeat)
        spelling = moved.take(within)
        spelling["node"] = nodes[within]
        _add_lm_score(spelling, self._look_ahead[nodes[within]], options.alpha)

        # A word of one unit, held for several frames, is said only once.
        ends = np.flatnonzero((self._words[nodes] != NO_WORD) & (is_in_word[rows] | ~is_repeat))
        ending, words = moved.take(ends), self._words[nodes[ends]]
        self._score_tokens(ending, words, options.alpha)
        ending["history"], ending["node"] = _hash(ending["history"], words), ROOT
        ending["score"] += options.beta

        holding = beam.take(np.flatnonzero(~is_in_word | (beam["after_blank"] == 0)))
        _emit(holding, np.where(holding["node"] == ROOT, self._first_unit, holding["unit"]), frame)

        pausing = _emit(beam.copy(), self._blank, frame)
        pausing["after_blank"] = 1
        return np.concatenate([spelling, ending, holding, pausing], dtype=HYPOTHESIS)


class CharacterDecoder(_BeamDecoder):
    def __init__(self, model: LanguageModel, units: Characters) -> None:
        super().__init__(model, units.space, len(units), sum_paths=True)
        self._word_ids = self._model.word_ids(units.names)

    def _extend(
        self, beam: np.ndarray, frame: np.ndarray, units: np.ndarray, options: BeamOptions
    ) -> np.ndarray:
        candidates, units = beam.repeat(len(units)), np.tile(units, len(beam))
        is_new = (units != self._blank) & (units != candidates["unit"])
        _emit(candidates, units, frame)
        longer = candidates.take(np.flatnonzero(is_new))
        self._score_tokens(longer, self._word_ids[longer["unit"]], options.alpha)
        longer["history"] = _hash(longer["history"], longer["unit"])
        return np.concatenate([longer, candidates.take(np.flatnonzero(~is_new))], dtype=HYPOTHESIS)


def _emit(hypotheses: np.ndarray, units: np.ndarray | int, frame: np.ndarray) -> np.ndarray:
    """Extend each hypothesis by a frame of its unit, in place."""
    hypotheses["score"] += frame[units]
    hypotheses["unit"], hypotheses["after_blank"] = units, 0
    return hypotheses


def _add_lm_score(hypotheses: np.ndarray, scores: np.ndarray, alpha: float) -> None:
    hypotheses["lm_score"] += scores
    hypotheses["score"] += alpha * scores


def _hash(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Extend each 64-bit hash by a number. The factor is 2^64 divided by the golden ratio."""
    mixed = (hashes + numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))
