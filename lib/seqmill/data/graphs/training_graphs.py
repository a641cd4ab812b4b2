"""The step that learns units and their model from transcripts, and the graphs made of them."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from seqmill.data.graphs.graph import OUTSIDE, Arc, Graph
from seqmill.data.graphs.lexicon import Lexicon
from seqmill.data.graphs.settings import GraphsJob
from seqmill.data.graphs.topology import Topology
from seqmill.data.graphs.unit_model import (
    EDGE,
    FIRST_HISTORY,
    History,
    UnitModel,
    count_ngrams,
)
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json, write_json

log = logging.getLogger(__name__)

GRAPHS_FORMAT = 1
TOPOLOGY_FILE, LEXICON_FILE, UNIT_MODEL_FILE = "topology.json", "lexicon.json", "unit_model.json"


def build_training_graphs(job: GraphsJob, inputs: Mapping[str, Any], out: Path) -> None:
    def transcripts() -> Iterator[list[str]]:
        return (job.text.apply(item.text or "").split() for item in inputs["parsed.train"])

    words = Counter(word for transcript in transcripts() for word in transcript)
    if not words:
        raise UserError(
            "the training transcripts hold no word. Check them, and the `text` section."
        )
    lexicon = Lexicon.learn(words, job.units, job.text)
    counts = count_ngrams(map(lexicon.choices, transcripts()))
    topology = Topology.learn(job.objective, len(lexicon.units), counts, job.units.biphones)
    write_json(out / LEXICON_FILE, asdict(lexicon))
    write_json(out / TOPOLOGY_FILE, {"format": GRAPHS_FORMAT, **asdict(topology)})
    log.info(
        f"{len(lexicon.units):,} units and {len(topology.biphones):,} biphones have "
        f"{topology.num_outputs:,} outputs"
    )
    if not topology.is_ctc:
        scores = UnitModel.estimate(counts, job.units.long_histories).scores
        rows = [[history, list(followers.items())] for history, followers in scores.items()]
        write_json(out / UNIT_MODEL_FILE, rows)


class TrainingGraphs:
    """The folder that `build_training_graphs` wrote."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        stored = read_json(folder / TOPOLOGY_FILE)
        check_format(stored.pop("format"), GRAPHS_FORMAT, folder)
        self.topology = Topology(**stored)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(**read_json(self._folder / LEXICON_FILE))

    @cached_property
    def unit_model(self) -> UnitModel:
        if self.topology.is_ctc:  # It has no denominator, and so no weights.
            return UnitModel({}, unseen=0)
        rows = read_json(self._folder / UNIT_MODEL_FILE)
        return UnitModel({tuple(history): dict(followers) for history, followers in rows})

    def denominator(self) -> Graph:
        """All sequences of sounds: a state for each history of the unit model."""
        model = self.unit_model
        histories = [history for history in model.scores if history != FIRST_HISTORY]
        states = {history: state for state, history in enumerate(histories)}
        arcs = [
            (
                states.get(history, OUTSIDE),
                OUTSIDE if unit == EDGE else states[model.advance(history, unit)],
                score,
            )
            for history, followers in model.scores.items()
            for unit, score in followers.items()
        ]
        return Graph.of([self.topology.sound(*history[-2:]) for history in histories], arcs)

    def numerator(self, words: Sequence[str]) -> Graph:
        """The sequences of outputs that say these words, with their weights in the denominator."""
        model = self.unit_model
        sounds: list[int] = []
        arcs: list[Arc] = []

        def extend(ends: dict[int, History], unit: int) -> dict[int, History]:
            states: dict[History, int] = {}
            for source, history in ends.items():
                if (after := model.advance(history, unit)) not in states:
                    states[after] = len(sounds)
                    sounds.append(self.topology.sound(history[-1], unit))
                arcs.append((source, states[after], model.score(history, unit)))
            return {state: history for history, state in states.items()}

        ends: dict[int, History] = {OUTSIDE: FIRST_HISTORY}
        for choices in self.lexicon.choices(words):
            before, ends = ends, {}
            for units, _ in choices:
                ends |= reduce(extend, units, before)
        arcs += [(state, OUTSIDE, model.score(history, EDGE)) for state, history in ends.items()]
        return self.topology.expand(Graph.of(sounds, arcs))
