"""The best path through the decoding graph, as words with their times."""

from collections.abc import Sequence

import kaldifst
import numpy as np
from kaldi_decoder import (
    DecodableCtc,
    FasterDecoder,
    FasterDecoderOptions,
    LatticeSimpleDecoder,
    LatticeSimpleDecoderConfig,
)

from seqmill.data.graphs.lexicon import SILENCE, Lexicon
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.part import Assets
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json
from seqmill.scoring.nist import TimedWord
from seqmill.search.graph.decoding_graph import DECODING_GRAPH_FORMAT, GRAPH_FILE, WORDS_FILE
from seqmill.search.graph.lattice import best_word_sequences
from seqmill.search.settings import GraphDecodeSettings
from seqmill.tasks.outputs import NbestEntry

LEAST_ACTIVE = 200


class GraphDecoder:
    def __init__(self, assets: Assets, settings: GraphDecodeSettings) -> None:
        folder, self._graphs = assets["decoding-graph"], TrainingGraphs(assets["graphs"])
        stored = read_json(folder / WORDS_FILE)
        check_format(stored["format"], DECODING_GRAPH_FORMAT, folder)
        self._words = stored["words"]
        self._graph = kaldifst.StdVectorFst.read(str(folder / GRAPH_FILE))
        if self._graph is None:
            raise UserError(f"{folder / GRAPH_FILE} is missing or damaged. Copy the model again.")
        least = min(LEAST_ACTIVE, settings.max_active - 1)
        options = FasterDecoderOptions(settings.beam, settings.max_active, least)
        self._decoder = FasterDecoder(self._graph, options)
        self._lattice_options = LatticeSimpleDecoderConfig(settings.beam, settings.lattice_beam)

    def hypotheses(self, scores: np.ndarray, lm_weight: float, count: int) -> list[NbestEntry]:
        """The best different transcripts, from a second search that keeps a lattice."""
        scaled = np.ascontiguousarray(scores / lm_weight, np.float32)
        decoder = LatticeSimpleDecoder(self._graph, self._lattice_options)
        decoder.decode(DecodableCtc(scaled))
        is_found, lattice = decoder.get_raw_lattice()
        return [
            NbestEntry(
                " ".join(self._words[label - 1] for label in labels),
                {"acoustic": -cost.acoustic * lm_weight, "graph": -cost.graph},
                -cost.total,
            )
            for labels, cost in (best_word_sequences(lattice, count) if is_found else [])
        ]

    def words(self, scores: np.ndarray, lm_weight: float) -> list[TimedWord]:
        """For scores [frames, outputs]. A word's confidence is the geometric mean, over its
        frames, of its output's share in a softmax."""
        scaled = np.ascontiguousarray(scores / lm_weight, np.float32)
        self._decoder.decode(DecodableCtc(scaled))
        is_found, best = self._decoder.get_best_path()
        if not is_found:
            return []
        _, outputs, labels, _ = kaldifst.get_linear_symbol_sequence(best)
        path, texts = np.array(outputs) - 1, [self._words[label - 1] for label in labels]
        shares = scores[np.arange(len(path)), path] - np.logaddexp.reduce(scores, axis=1)

        units, starts, ends = self._graphs.topology.segments(path)
        words = []
        for text, span in zip(texts, word_spans(texts, units, self._graphs.lexicon), strict=False):
            start, end = int(starts[span.start]), int(ends[span.stop - 1])
            confidence = float(np.exp(shares[start:end].mean()))
            words.append(TimedWord(text, start / len(path), end / len(path), confidence))
        return words


def word_spans(words: Sequence[str], units: Sequence[int], lexicon: Lexicon) -> list[range]:
    """Which of the units say each word. Determinisation has moved the graph's word labels, so
    they do not tell. A last word that the units leave unfinished gets no span."""
    by_end: dict[int, list[range]] = {0: []}
    for word in words:
        longer = {}
        for end, spans in by_end.items():
            start = end + (end < len(units) and units[end] == SILENCE)
            for way in lexicon.pronunciations(word):
                if tuple(units[start : start + len(way)]) == way:
                    longer[start + len(way)] = [*spans, range(start, start + len(way))]
        if not longer:
            break
        by_end = longer
    return by_end[max(by_end)]
