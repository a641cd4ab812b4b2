"""The best different word sequences of a lattice.

Kaldi determinises a lattice first, so that each word sequence has one path. kaldifst cannot, and
its n best paths are mostly alignments of the same words.
"""

import heapq
import math
from graphlib import TopologicalSorter
from typing import NamedTuple

import kaldifst

Words = tuple[int, ...]


class Cost(NamedTuple):
    total: float
    graph: float

    @property
    def acoustic(self) -> float:
        return self.total - self.graph


def best_word_sequences(lattice: kaldifst.Lattice, count: int) -> list[tuple[Words, Cost]]:
    """Each with the cost of its best path, cheapest first.

    Keeping `count` prefixes in each state is exact: if a prefix is not among them, then `count`
    others are cheaper with the same continuation.
    """
    arcs = _arcs_by_state(lattice)
    successors = {state: [arc[0] for arc in leaving] for state, leaving in arcs.items()}
    prefixes: dict[int, dict[Words, Cost]] = {lattice.start: {(): Cost(0.0, 0.0)}}
    finished: dict[Words, Cost] = {}
    for state in reversed(list(TopologicalSorter(successors).static_order())):
        best, final = _cheapest(prefixes.pop(state, {}), count), lattice.final(state)
        for following, word, graph, acoustic in arcs[state]:
            _extend(prefixes.setdefault(following, {}), best, word, graph, acoustic)
        if math.isfinite(final.value1):
            _extend(finished, best, 0, final.value1, final.value2)
    return _cheapest(finished, count)


def _arcs_by_state(lattice: kaldifst.Lattice) -> dict[int, list[tuple[int, int, float, float]]]:
    """Each arc's next state, word, graph cost and acoustic cost. kaldifst has no iterator for the
    arcs of a lattice, so they are read from OpenFst's text form."""
    arcs: dict[int, list] = {state: [] for state in range(lattice.num_states)}
    for line in lattice.to_str(show_weight_one=True).splitlines():
        if len(fields := line.split()) == 5:  # The other lines give final states.
            state, following, _, word, costs = fields
            arcs[int(state)].append((int(following), int(word), *map(float, costs.split(","))))
    return arcs


def _cheapest(costs: dict[Words, Cost], count: int) -> list[tuple[Words, Cost]]:
    return heapq.nsmallest(count, costs.items(), key=lambda entry: entry[1])


def _extend(
    known: dict[Words, Cost],
    prefixes: list[tuple[Words, Cost]],
    word: int,
    graph: float,
    acoustic: float,
) -> None:
    """Add the prefixes to `known` as they are after one more arc. The word 0 is epsilon."""
    for words, before in prefixes:
        longer = (*words, word) if word else words
        cost = Cost(before.total + graph + acoustic, before.graph + graph)
        if longer not in known or cost < known[longer]:
            known[longer] = cost
