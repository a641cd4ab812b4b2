"""Whether two systems' seeds tell how much of their difference is the luck of training.

Two trainings of one configuration often differ by more than the test items can explain. So a test
needs several seeds of every training that is behind one system and not behind the other.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from seqmill.results.compare.systems import System
from seqmill.scoring.significance import Runs, paired_p_value


@dataclass(frozen=True)
class Pairing:
    system: System
    baseline: System
    over_items_alone: bool = False

    @cached_property
    def needs_seeds(self) -> list[System]:
        """Those of the two whose luck is unknown. If there are none, there can be a test."""
        if self._ignores_seeds:
            return []
        lacking = [
            one
            for one, other in self._both_ways
            if _unmeasured(one, other) and not _is_child(one, other)
        ]
        with_one_seed = [each for each, _ in self._both_ways if _has_one_training(each)]
        return list(dict.fromkeys([*with_one_seed, *lacking])) if lacking else []

    def p_value(self, system: Runs, baseline: Runs, items: int) -> float:
        if self._ignores_seeds:
            return paired_p_value(system.averaged(), baseline.averaged(), items)
        parent = {self.system: system, self.baseline: baseline, None: None}[self._parent]
        return paired_p_value(system, baseline, items, self._has_paired_seeds, parent)

    @cached_property
    def _both_ways(self) -> list[tuple[System, System]]:
        return [(self.baseline, self.system), (self.system, self.baseline)]

    @cached_property
    def _parent(self) -> System | None:
        return next((other for one, other in self._both_ways if _is_child(one, other)), None)

    @cached_property
    def _ignores_seeds(self) -> bool:
        """An ensemble and the seeds that it is made of have the same luck."""
        same_weights = _all_trainings(self.system) == _all_trainings(self.baseline)
        return self.over_items_alone or (same_weights and not self._has_paired_seeds)

    @cached_property
    def _has_paired_seeds(self) -> bool:
        """Whether each seed shares a training with the other's seed in its place, and no other."""
        ours, theirs = self.system.behind_seeds, self.baseline.behind_seeds
        common = _not_varied(self.system) | _not_varied(self.baseline)
        return len(ours) == len(theirs) and all(
            (one & other) - common for one, other in zip(ours, theirs, strict=True)
        )


def _all_trainings(system: System) -> set[str]:
    return set().union(*system.behind_seeds)


def _not_varied(system: System) -> set[str]:
    """The trainings whose luck does not show in the spread between the system's seeds."""
    counts = Counter(training for seed in system.behind_seeds for training in seed)
    least = min(2, len(system.behind_seeds))
    return {training for training, count in counts.items() if count >= least}


def _unmeasured(system: System, other: System) -> set[str]:
    """What both rest on, such as the model that both fine-tune, cancels in their difference."""
    return _not_varied(system) - _not_varied(other)


def _is_child(system: System, other: System) -> bool:
    """Whether all its seeds are trained on from a seed of `other`, whose spread shows how lucky
    that one may be."""
    start = _unmeasured(system, other)
    is_trained_on = bool(_all_trainings(system) - _not_varied(system))
    return bool(start) and is_trained_on and start <= _all_trainings(other)


def _has_one_training(system: System) -> bool:
    return len(system.behind_seeds) == 1 and bool(system.behind_seeds[0])
