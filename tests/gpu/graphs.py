"""Random graphs of any size, shaped like those of LF-MMI."""

import numpy as np

from seqmill.data.graphs.graph import OUTSIDE, Graph
from seqmill.data.graphs.topology import Topology

NUM_SOUNDS = 1850  # As in the `ami` recipe, with its biphones.
NUM_OUTPUTS = 2 * NUM_SOUNDS


def random_numerator(num_sounds, random):
    """A chain of sounds with some shortcuts. A path may start at every second sound."""
    arcs = [(state, state + 1, -random.random()) for state in range(num_sounds - 1)]
    arcs += [(state, state + 3, -random.random()) for state in range(0, num_sounds - 3, 5)]
    arcs += [(OUTSIDE, state, -random.random()) for state in range(0, num_sounds, 2)]
    arcs += [(num_sounds - 1, OUTSIDE, -1.0)]
    sounds = Graph.of(random.integers(NUM_SOUNDS, size=num_sounds), arcs)
    return Topology("lf-mmi", NUM_SOUNDS, []).expand(sounds)


def random_denominator(num_states):
    """With 10 arcs to a state on average. As in real graphs, a few states have many more."""
    random, num_arcs = np.random.default_rng(0), 10 * num_states
    sources = random.integers(num_states, size=num_arcs)
    targets = random.permutation(num_states)[
        (random.random(num_arcs) ** 1.5 * num_states).astype(int)
    ]
    start, final = np.log(random.dirichlet(np.ones(num_states), 2)).astype(np.float32)
    weights = np.log(random.random(num_arcs) / 5).astype(np.float32)
    labels = random.integers(NUM_SOUNDS, size=num_states)
    return Graph(labels, start, final, np.stack([sources, targets], axis=1), weights)
