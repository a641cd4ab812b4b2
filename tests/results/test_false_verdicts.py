"""How often simulated systems get a verdict. `SEQMILL_TABLES=3000 pytest -s` prints the rates.

Deviations are in standard errors of the difference between two systems over the test items.
"""

import os

import numpy as np
import pytest

from seqmill.results.compare.ranking import BETTER, WORSE, Row, give_verdicts, record_tests
from seqmill.results.compare.seeds import Pairing
from seqmill.results.compare.systems import System
from seqmill.scoring.significance import Runs

TABLES = int(os.environ.get("SEQMILL_TABLES", 400))
ITEMS, RESAMPLES = 100, 200


def share_with_a_verdict(baseline, others, count=1, gain=0.0, start_from_baseline=False):
    """Of tables with a baseline and `count` others, each given as (seeds, deviation)."""
    draw = np.random.default_rng(0)
    weights = draw.multinomial(ITEMS, [1 / ITEMS] * ITEMS, size=RESAMPLES).T / ITEMS
    kinds = {System("baseline"): baseline} | {System(str(n)): others for n in range(count)}
    first, *rest = kinds
    for system, (seeds, _) in kinds.items():
        start = {"baseline 0"} if start_from_baseline and system is not first else set()
        system.behind_seeds = [{f"{system.name} {seed}", *start} for seed in range(seeds)]
    pairings, found = [Pairing(system, first) for system in rest], 0
    tables = TABLES if count == 1 else TABLES // 4
    for _ in range(tables):
        runs, inherited = {}, 0.0
        for system, (seeds, deviation) in kinds.items():
            luck = deviation * draw.normal(size=(seeds, 1))
            # Of a system's variance over items, its seeds share three quarters.
            noise = 0.75**0.5 * draw.normal(size=ITEMS) + 0.5 * draw.normal(size=(seeds, ITEMS))
            scores = (ITEMS / 2) ** 0.5 * noise + luck + inherited + gain * (system is not first)
            runs[system] = Runs(scores.mean(axis=1), scores @ weights)
            if start_from_baseline and system is first:
                inherited = luck[0]
        rows = {each: Row(each.name, {}, kinds[each][0], 0, None, {}) for each in kinds}
        record_tests(rows, runs, pairings, ITEMS)
        give_verdicts(list(rows.values()), lower_is_better=False)
        found += any(row.verdict in (BETTER, WORSE) for row in rows.values())
    print(f"{baseline} against {count} of {others}: {found / tables:.1%} of {tables}")
    return found / tables


EQUAL = [((n, deviation),) * 2 for n in (1, 2, 3, 5) for deviation in (0.5, 1, 2)]
UNEQUAL = [
    ((5, 0.5), (1, 2)),
    ((5, 0.5), (2, 2)),
    ((5, 0.5), (3, 2)),
    ((2, 2), (3, 0.5)),
    ((2, 2), (5, 2)),
    ((2, 0.5), (2, 2)),
    ((3, 0.5), (3, 2)),
]
SWEEPS = [((1, 2),) * 2, ((2, 2),) * 2, ((3, 2),) * 2, ((5, 0.5), (2, 2))]
IS_THOROUGH = "SEQMILL_TABLES" in os.environ


@pytest.mark.parametrize(("baseline", "other"), EQUAL + UNEQUAL, ids=str)
def test_equal_systems_rarely_get_a_verdict(baseline, other):
    assert share_with_a_verdict(baseline, other) <= 0.07


@pytest.mark.parametrize(
    ("baseline", "others"), EQUAL + UNEQUAL if IS_THOROUGH else SWEEPS, ids=str
)
def test_a_sweep_of_twenty_equal_systems_rarely_has_any(baseline, others):
    assert share_with_a_verdict(baseline, others, count=19) <= 0.07


@pytest.mark.parametrize("seeds", [3, 5])
def test_children_of_a_lucky_seed_rarely_get_one(seeds):
    assert share_with_a_verdict((seeds, 2), (seeds, 0.5), start_from_baseline=True) <= 0.07


def test_three_seeds_find_a_difference_of_four_deviations():
    assert share_with_a_verdict((3, 2), (3, 2), gain=8) > 0.8
