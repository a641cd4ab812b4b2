"""Which systems a request compares, on which splits and metrics, and against which baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from seqmill.engine.plan.config.variant import BEST
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError, did_you_mean
from seqmill.results.compare.buckets import with_buckets
from seqmill.results.compare.items import SPLIT_PLACEHOLDER, score_outside
from seqmill.results.compare.ranking import Comparison, by_test_set, compare_systems
from seqmill.results.compare.systems import System, gather_systems, system_name
from seqmill.results.scores import metric_called
from seqmill.results.status import status_notices
from seqmill.results.terminal import say

Group = tuple[str, list[System]]
"""The name of a split, and the systems that can be paired on it."""


@dataclass(frozen=True)
class Request:
    splits: Sequence[str] = ()
    metrics: Sequence[str] = ()
    baseline: str | None = None
    outside: Sequence[str] = ()
    """Files of outputs, whose paths may hold `{split}`."""
    is_named: bool = False
    """Whether the user named the experiments, which must then all fit into one table."""
    over_items_alone: bool = False


def compare_experiments(
    plan: Plan, names: list[str], request: Request, by: Sequence[str]
) -> list[Comparison]:
    """The comparisons of these targets. What is left out of them is said on standard error."""
    if len(request.splits) > 1 and any(SPLIT_PLACEHOLDER not in each for each in request.outside):
        raise UserError(
            "each split needs its own `--outside` file. Write `{split}` in the path, as in "
            "`--outside 'theirs.{split}.txt'`."
        )
    store = Freshness(plan.results)
    for notice in status_notices(plan, names, store):
        say(notice)
    systems = gather_systems(plan.of_targets(names), store)
    if request.baseline and request.baseline.endswith(f"/{BEST}"):
        winner = plan.best(request.baseline.removesuffix(f"/{BEST}"))
        request = replace(request, baseline=system_name(winner.variant))
    comparisons = compare_as_requested(systems, request, store)
    if by:
        comparisons = [each for way in by for each in with_buckets(comparisons, way, store)]

    compared = {row.name for comparison in comparisons for row in comparison.rows}
    left_out = {system.name: system for system in systems if system.name not in compared}
    unfinished = [name for name, system in left_out.items() if not system.pipelines]
    unfinished += [
        n for n in plan.undecided if n in plan.config.experiments and {n, "all"} & {*names}
    ]
    if unfinished:
        say(f"not finished, and left out: {', '.join(unfinished)}")
    if others := [name for name, system in left_out.items() if system.pipelines]:
        say(f"without scores on this test set and metric, and left out: {', '.join(others)}")
    return comparisons


def on_member(systems: list[System], splits: Sequence[str]) -> tuple[list[System], list[str]]:
    """A mixture calls a split `<corpus>.<split>`. Its system on that corpus has `<split>`."""
    known = {split for system in systems for split in system.scored}
    corpora = {system.corpus for system in systems if system.is_of_mixture}
    owners = {
        split: corpus
        for split in splits
        for corpus in corpora
        if split not in known and split.removeprefix(f"{corpus}.") in known
    }
    kept = [each for each in systems if not owners or each.corpus in owners.values()]
    own = (
        split.removeprefix(f"{owners[split]}.") if split in owners else split for split in splits
    )
    return kept, list(dict.fromkeys(own))


def compare_as_requested(
    systems: list[System], request: Request, store: Freshness
) -> list[Comparison]:
    """One comparison for each test set and metric."""
    finished = [system for system in systems if system.scored]
    if not finished:
        raise UserError("none of these experiments has fresh scores. See `seqmill status`.")
    finished, own_splits = on_member(finished, request.splits)
    request = replace(request, splits=own_splits)
    _check_splits(finished, request)
    known = {name for each in finished for scored in each.scored.values() for name in scored.runs}
    metrics = dict.fromkeys(metric_called(name, known) for name in request.metrics)
    outside = [System(pattern) for pattern in dict.fromkeys(request.outside)]

    comparisons = []
    splits: Sequence[str | None] = request.splits
    for split in splits or [None]:
        for metric in metrics or [None]:
            for name, group in _groups(finished, split, metric, request):
                for system in outside:
                    if name not in system.scored:
                        score_outside(system, group[0], name, store)
                compared = [*group, *outside]
                baseline = _baseline(compared, request.baseline)
                comparisons.append(
                    compare_systems(compared, name, baseline, metric, request.over_items_alone)
                )
    return comparisons


def shared_split(systems: list[System], split: str | None) -> str:
    """The name of the split on which all these systems can be paired."""
    request = Request([split] if split else [], is_named=True)
    _check_splits(systems, request)
    [(name, _)] = _groups(systems, split, None, request)
    return name


def _check_splits(systems: list[System], request: Request) -> None:
    """In a table of several splits, any system but the baseline may leave some cells empty."""
    baseline = next((each for each in systems if each.name == request.baseline), systems[0])
    for split in request.splits:
        lacking = [system for system in systems if split not in system.scored]
        if request.is_named:
            lacking = [
                system
                for system in lacking
                if system is baseline or system.scored.keys().isdisjoint(request.splits)
            ]
        if lacking and (request.is_named or lacking == systems):
            hint = did_you_mean(split, lacking[0].scored)
            raise UserError(f"`{lacking[0].name}` has no scores for `{split}`. {hint}")


def _groups(
    systems: list[System], split: str | None, metric: str | None, request: Request
) -> list[Group]:
    groups = by_test_set(systems, split)
    if not request.is_named:  # Keep only the test sets that have the metric and the baseline.
        with_metric = [
            (name, [system for system in group if metric in system.scored[name].runs])
            for name, group in groups
        ]
        groups = [(name, group) for name, group in with_metric if group] or groups
        groups = [
            (name, group) for name, group in groups if request.baseline in [s.name for s in group]
        ] or groups
    # A mixture has a table on each of its corpora. With named rivals, only theirs count.
    if (
        all(any(each.is_of_mixture for each in group) for _, group in groups)
        and not request.outside
    ):
        with_baseline = [g for g in groups if request.baseline in (None, *(s.name for s in g[1]))]
        with_rivals = [(name, group) for name, group in with_baseline if group[1:]]
        return (with_rivals if request.is_named else []) or with_baseline or groups
    if len(groups) > 1 and (request.is_named or request.outside):
        listed = "; ".join(", ".join(system.name for system in group) for _, group in groups)
        raise UserError(
            "these were scored on different test sets, or with different `score` or `text`, so "
            f"their results cannot be paired. Name experiments from one of these groups: {listed}"
        )
    return groups


def _baseline(systems: list[System], name: str | None) -> System:
    by_name = {system.name: system for system in systems}
    if name is not None and name not in by_name:
        raise UserError(f"`--baseline`: `{name}` is not compared. {did_you_mean(name, by_name)}")
    return systems[0] if name is None else by_name[name]
