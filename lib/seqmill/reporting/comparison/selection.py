"""Which systems a request compares, and against which baseline."""

from pathlib import Path

from seqmill.errors import UserError, did_you_mean
from seqmill.reporting.comparison.outside import outside_system
from seqmill.reporting.comparison.ranking import by_test_set
from seqmill.reporting.comparison.systems import System
from seqmill.store.freshness import Freshness


def select_groups(
    systems: list[System],
    store: Freshness,
    split: str | None,
    metric: str | None,
    baseline: str | None,
    outside: list[Path],
    *,
    as_one: bool,
) -> list[tuple[str, list[System], System]]:
    """For each test set: its split, its systems and their baseline. With `as_one`, the user has
    asked for all these systems to be paired."""
    finished = [system for system in systems if system.scored]
    if not finished:
        raise UserError("none of these experiments has fresh scores. See `seqmill status`.")
    lacking = [system for system in finished if split and split not in system.scored]
    if lacking and (as_one or lacking == finished):
        raise UserError(
            f"`{lacking[0].name}` has no scores for `{split}`. "
            + did_you_mean(str(split), lacking[0].scored)
        )
    groups = by_test_set(finished, split)
    if not as_one:  # A metric or a baseline picks among the test sets.
        with_metric = [
            (name, [system for system in group if metric in system.scored[name].runs])
            for name, group in groups
        ]
        groups = [(name, group) for name, group in with_metric if group] or groups
        groups = [g for g in groups if baseline in [system.name for system in g[1]]] or groups
    if len(groups) > 1 and (as_one or outside):
        listed = "; ".join(", ".join(system.name for system in group) for _, group in groups)
        raise UserError(
            "these were scored on different test sets, or with different `score` or `text`, so "
            f"their results cannot be paired. Name experiments from one of these groups: {listed}"
        )
    name, group = groups[0]
    group += [outside_system(path, group[0], name, store) for path in dict.fromkeys(outside)]
    return [(name, group, _baseline(group, baseline)) for name, group in groups]


def _baseline(systems: list[System], name: str | None) -> System:
    by_name = {system.name: system for system in systems}
    if name is not None and name not in by_name:
        raise UserError(f"`--baseline`: `{name}` is not compared. {did_you_mean(name, by_name)}")
    return systems[0] if name is None else by_name[name]
