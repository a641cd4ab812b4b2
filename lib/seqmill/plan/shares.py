"""Dividing a corpus that has no fixed splits. Each item is hashed to a number in [0, 1), and each
split takes the items in its range."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from seqmill.errors import UserError
from seqmill.settings import Proportion
from seqmill.store.folder import JobFolder
from seqmill.store.job import Job

Range = tuple[float, float]
Share = tuple[float, ...]
"""The low and high end of each of a split's ranges, in rising order."""


def _check_range(ends: Range) -> Range:
    if ends[0] >= ends[1]:
        raise ValueError("a range goes from a lower to a higher number, as in [0.05, 0.1]")
    return ends


_Size = Annotated[float, Field(gt=0, lt=1), Tag("")]
_Ends = Annotated[tuple[Proportion, Proportion], AfterValidator(_check_range), Tag("range")]
ShareKey = Annotated[
    _Size | _Ends, Discriminator(lambda given: "range" if isinstance(given, list | tuple) else "")
]


def assign_shares(wanted: Mapping[str, float | Range], place: str) -> dict[str, Share]:
    """The ranges of each split. A split that names a range gets it. Those that name a size take the
    lowest free numbers, in alphabetical order, so that the order of keys does not matter. `train`
    comes last, so that its share moves no other split, and without a share it gets the rest."""
    free: list[Range] = [(0.0, 1.0)]
    shares: dict[str, Share] = {}
    for name, ends in wanted.items():
        if isinstance(ends, tuple):
            if not any(low <= ends[0] and ends[1] <= high for low, high in free):
                raise UserError(f"{place}.{name}: its range overlaps that of another split")
            shares[name], free = ends, _without(free, ends)
    start = 0.0
    for name, size in sorted(wanted.items()):
        if name != "train" and not isinstance(size, tuple):
            shares[name], start = _slice_of(free, start, start + size), start + size
    size = wanted.get("train", 1.0)
    train = shares.pop("train") if isinstance(size, tuple) else _slice_of(free, start, start + size)
    if not train or ("train" in wanted and _total(wanted) > 1):
        raise UserError(f"{place}: the other splits' shares leave too little for `train`")
    return {"train": train, **dict(sorted(shares.items()))}


def _total(wanted: Mapping[str, float | Range]) -> float:
    sizes = (each[1] - each[0] if isinstance(each, tuple) else each for each in wanted.values())
    return round(sum(sizes), 9)


def _slice_of(ranges: list[Range], start: float, end: float) -> Share:
    """Join the ranges end to end, and return the part from `start` to `end` of that."""
    share: Share = ()
    passed = 0.0
    for low, high in ranges:
        ends = max(low, round(low + start - passed, 9)), min(high, round(low + end - passed, 9))
        share += ends if ends[0] < ends[1] else ()
        passed += high - low
    return share


def _without(ranges: list[Range], taken: Range) -> list[Range]:
    sides = (((low, min(high, taken[0])), (max(low, taken[1]), high)) for low, high in ranges)
    return [(low, high) for low, high in chain.from_iterable(sides) if low < high]


def moved_test_sets(parsed: Mapping[tuple[str, str], Job], results: Path) -> Iterator[str]:
    """A warning for each test set that is about to be parsed with other items than the last time.
    `parsed` has the jobs by corpus and split."""
    for (corpus, split), job in parsed.items():
        if split in ("train", "dev") or "share" not in job.settings:
            continue
        if JobFolder.at(results, job.address).record() or not (old := _last_share(job, results)):
            continue
        kept = _intersection(old, job.settings["share"]) / _intersection(old, old)
        if kept < 1 - 1e-6:
            train = parsed.get((corpus, "train"))
            trained = (
                _intersection(old, train.settings["share"]) / _intersection(old, old)
                if train
                else 0
            )
            remedy = f" To keep it as it was, write `{split}: {old}`." * (len(old) == 2)
            yield (
                f"corpora.{corpus}.split: `{split}` loses {1 - kept:.0%} of the items that it had, "
                f"and {trained:.0%} of them become training data. Scores on it will not compare "
                f"with earlier ones.{remedy}"
            )


def _last_share(job: Job, results: Path) -> list[float] | None:
    for folder in sorted(JobFolder.all_in(results, job.step), key=lambda f: -f.finished_at()):
        if (spec := folder.last_spec()) and spec.label == job.label and folder.record():
            return spec.settings.get("share")
    return None


def _intersection(one: list[float], other: list[float]) -> float:
    """The length of the intersection of two shares."""
    return sum(
        max(0.0, min(high, other_high) - max(low, other_low))
        for low, high in zip(one[::2], one[1::2], strict=True)
        for other_low, other_high in zip(other[::2], other[1::2], strict=True)
    )
