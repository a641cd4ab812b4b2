"""Dividing a corpus that has no fixed splits. Each item is hashed to a number in [0, 1), and each
split takes the items in its range."""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from seqmill.errors import UserError
from seqmill.settings import Proportion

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
