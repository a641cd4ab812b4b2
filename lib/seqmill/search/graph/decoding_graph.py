"""The step that composes topology, lexicon and language model into the graph HCLG.

In all transducers label 0 is epsilon, so outputs, units and words are numbered from 1. After the
units come the marks that make the composition determinisable; the first is for backing off.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kaldifst
import kaldilm
import numpy as np
from kaldifst import StdArc, StdVectorFst

from seqmill.data.graphs.graph import NEVER, OUTSIDE, Graph
from seqmill.data.graphs.lexicon import SILENCE, Lexicon
from seqmill.data.graphs.topology import Topology
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.graphs.unit_model import EDGE
from seqmill.data.text.arpa import END, START, Ngram, read_arpa, write_arpa
from seqmill.data.text.language_model import ARPA_FILE, LanguageModel, without_chatter
from seqmill.errors import UserError
from seqmill.files.atomic import write_json, write_text
from seqmill.settings import Settings

log = logging.getLogger(__name__)

DECODING_GRAPH_FORMAT = 1
GRAPH_FILE, WORDS_FILE = "HCLG.fst", "words.json"
EPSILON = 0


def build_decoding_graph(settings: Settings, inputs: Mapping[str, Any], out: Path) -> None:
    graphs, language_model = (
        TrainingGraphs(inputs["graphs"]),
        LanguageModel(inputs["language-model"]),
    )
    if language_model.path.name != ARPA_FILE:
        raise UserError(
            "`language_model.file` is in KenLM's binary format, of which no graph can be made. "
            "Give the ARPA file that it was built from."
        )
    vocabulary = language_model.vocabulary()
    words = [word for word in vocabulary if graphs.lexicon.pronunciations(word)]
    if not words:
        raise UserError(
            "no word of the language model has a pronunciation. Check `language_model`, "
            "`units.lexicon` and `text.case`."
        )

    lexicon, marks = _lexicon_fst(graphs.lexicon, words)
    graph = _composed(lexicon, _grammar_fst(language_model.path, words, out))
    kaldifst.determinize_star(graph, use_log=True)
    kaldifst.minimize_encoded(graph)
    graph = _composed(_topology_fst(graphs.topology, marks), graph)
    if not graph.write(str(out / GRAPH_FILE)):
        raise OSError(f"{out / GRAPH_FILE} could not be written")
    write_json(out / WORDS_FILE, {"format": DECODING_GRAPH_FORMAT, "words": words})
    log.info(
        f"the graph has {graph.num_states:,} states, and {len(words):,} of the language model's "
        f"{len(vocabulary):,} words: those that have a pronunciation in trained units"
    )


def _composed(first: StdVectorFst, second: StdVectorFst) -> StdVectorFst:
    kaldifst.arcsort(first, "olabel")
    kaldifst.arcsort(second, "ilabel")
    return kaldifst.compose(first, second)


def _grammar_fst(arpa: Path, words: Sequence[str], work: Path) -> StdVectorFst:
    """G. kaldilm gets numbers for words, so that none can be taken for one of its symbols."""
    numbers = {word: str(label) for label, word in enumerate(words, 1)}
    symbols = ["<eps>", *numbers.values(), "#0", START, END]
    numbers |= {START: START, END: END}

    def numbered(ngrams: Iterator[Ngram]) -> Iterator[Ngram]:
        for score, text, backoff in ngrams:
            known = [numbers.get(word, "") for word in text.split(" ")]
            if all(known):
                yield score, " ".join(known), backoff

    sizes = [sum(1 for _ in numbered(ngrams)) for ngrams in read_arpa(arpa)[1]]
    with TemporaryDirectory(dir=work) as folder:
        model, table, fst = (Path(folder, name) for name in ("G.arpa", "words.txt", "G.fst"))
        write_arpa(sizes, map(numbered, read_arpa(arpa)[1]), model)
        write_text(table, "".join(f"{name} {label}\n" for label, name in enumerate(symbols)))
        with without_chatter():
            kaldilm.arpa2fst(
                str(model), str(fst), disambig_symbol="#0", read_symbol_table=str(table)
            )
        return StdVectorFst.read(str(fst))


def _lexicon_fst(lexicon: Lexicon, words: Sequence[str]) -> tuple[StdVectorFst, range]:
    """L, and its marks. As in Kaldi, silence has an even chance before and after each word."""
    fst = StdVectorFst()
    fst.start = pause = fst.add_state()
    between, back_off = fst.add_state(), len(lexicon.units) + 1
    fst.set_final(between, 0.0)
    has_silence = lexicon.silence_at_edges or lexicon.silence_between_words
    for label in (EPSILON, SILENCE + 1) if has_silence else (EPSILON,):
        fst.add_arc(pause, StdArc(label, EPSILON, math.log(2) if has_silence else 0.0, between))
    fst.add_arc(between, StdArc(back_off, len(words) + 1, 0.0, between))

    entries = [
        (label, way) for label, word in enumerate(words, 1) for way in lexicon.pronunciations(word)
    ]
    starts = Counter(way[:end] for _, way in entries for end in range(1, len(way) + 1))
    marked: Counter[tuple[int, ...]] = Counter()
    for word, way in entries:
        labels = [unit + 1 for unit in way]
        if starts[way] > 1:  # Another word sounds the same, or starts so.
            marked[way] += 1
            labels.append(back_off + marked[way])
        source = between
        for place, label in enumerate(labels, 1):
            target = pause if place == len(labels) else fst.add_state()
            fst.add_arc(source, StdArc(label, word if place == 1 else EPSILON, 0.0, target))
            source = target
    return fst, range(back_off, back_off + max(marked.values(), default=0) + 1)


def _topology_fst(topology: Topology, marks: range) -> StdVectorFst:
    """HC: from the network's outputs to any sequence of units, with any marks between them."""
    befores = [(OUTSIDE, EDGE), *enumerate(topology.unit_of)]
    arcs = [
        (source, topology.sound(before, unit), 0.0)
        for source, before in befores
        for unit in range(topology.num_units)
    ]
    graph = topology.expand(Graph.of(range(len(topology.unit_of)), arcs))

    fst = StdVectorFst()
    for state in range(len(graph.labels) + 1):
        fst.set_final(fst.add_state(), 0.0)
        for mark in marks:
            fst.add_arc(state, StdArc(EPSILON, mark, 0.0, state))
    fst.start = len(graph.labels)
    starts = [(fst.start, state) for state in np.flatnonzero(graph.start > NEVER).tolist()]
    for source, target in [*starts, *graph.arcs.tolist()]:
        is_new = target < len(topology.unit_of) and not (topology.is_ctc and source == target)
        unit = topology.unit_of[target] + 1 if is_new else EPSILON
        fst.add_arc(source, StdArc(int(graph.labels[target]) + 1, unit, 0.0, target))
    kaldifst.minimize_encoded(fst)
    return fst
