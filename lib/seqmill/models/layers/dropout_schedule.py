"""Kaldi's dropout schedules: piecewise linear functions of the share of training data seen."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from seqmill.errors import UserError

RIGHT_FORM = (
    "A schedule looks like `0,0@0.20,0.3@0.50,0`: the first value, values at rising shares of "
    "the training data, and the last value, all from 0 to 1. Separate rules for different sites "
    "by a space: `*=0,0.1,0 lstm*=0,0.3@0.75,0`."
)


@dataclass(frozen=True)
class _Rule:
    pattern: str
    fractions: tuple[float, ...]
    proportions: tuple[float, ...]
    bare_middle_values: int

    def at(self, fraction: float) -> float:
        if fraction in (0, 1):
            return self.proportions[0 if fraction == 0 else -1]
        right = bisect_right(self.fractions, fraction)  # At a jump the last value holds.
        x0, x1 = self.fractions[right - 1 : right + 1]
        y0, y1 = self.proportions[right - 1 : right + 1]
        return y0 + (y1 - y0) * (fraction - x0) / (x1 - x0)


def dropout_proportions(schedule: str | None, fraction: float) -> list[tuple[str, float]]:
    """One (pattern, proportion) pair per rule, once `fraction` of the training data is seen.

    An empty schedule has no rules. A malformed one raises ValueError.

    >>> dropout_proportions("0,0@0.20,0.5@0.50,0", 0.75)
    [('*', 0.25)]
    >>> dropout_proportions("*=0.1,0.1 lstm*=0,0.4", 0.5)
    [('*', 0.1), ('lstm*', 0.2)]
    """
    if not 0 <= fraction <= 1:
        raise UserError(f"the share of data seen must be from 0 to 1, not {fraction}. {RIGHT_FORM}")
    return [(rule.pattern, rule.at(fraction)) for rule in _parse(schedule or "")]


def tidy(schedule: str) -> str:
    """The schedule without needless white space, once it is known to be well formed."""
    _parse(schedule)
    return " ".join(_rule_texts(schedule))


def schedule_warnings(schedule: str) -> list[str]:
    return [
        f"in the dropout schedule `{schedule}`, {rule.bare_middle_values} values without `@` are "
        "all placed at 0.5, so dropout jumps there. To spread them, write `0,0.2@0.33,0.4@0.67,0`."
        for rule in _parse(schedule)
        if rule.bare_middle_values > 1
    ]


def rule_of_each_site(schedule: str, sites: Sequence[str]) -> dict[str, int]:
    """For each dropout site that the schedule matches, the index of its rule. The last match
    wins."""
    governed: dict[str, int] = {}
    for index, rule in enumerate(_parse(schedule)):
        expression = ".*".join(map(re.escape, rule.pattern.split("*")))
        matches = [site for site in sites if re.fullmatch(expression, site)]
        if not matches:
            raise UserError(
                f"the dropout pattern `{rule.pattern}` matches no site. `*` stands for any "
                f"characters, and all else is literal. The sites are: {', '.join(sites) or 'none'}."
                f" {RIGHT_FORM}"
            )
        governed |= dict.fromkeys(matches, index)
    return governed


def _rule_texts(schedule: str) -> list[str]:
    return re.sub(r"\s*([,@=])\s*", r"\1", schedule).split()


@lru_cache
def _parse(schedule: str) -> tuple[_Rule, ...]:
    try:
        return tuple(_parse_rule(text) for text in _rule_texts(schedule))
    except ValueError as error:
        raise UserError(f"in the dropout schedule `{schedule}`, {error}. {RIGHT_FORM}") from None


def _parse_rule(text: str) -> _Rule:
    if text.count("=") > 1:
        raise ValueError("one rule has two `=`")
    pattern, values = text.split("=") if "=" in text else ("*", text)
    if not pattern:
        raise ValueError("the pattern before `=` is empty")
    if "," not in values:
        raise ValueError("a rule needs at least two values")
    first, *middle, last = values.split(",")
    if "@" in first or "@" in last:
        raise ValueError("the first and the last value take no `@`")
    points = [value.partition("@") for value in middle]
    fractions = (0.0, *(_number(where) if at else 0.5 for _, at, where in points), 1.0)
    if list(fractions) != sorted(fractions):
        raise ValueError(
            "the positions after `@` must not decrease (a value without `@` sits at 0.5)"
        )
    proportions = (_number(first), *(_number(value) for value, _, _ in points), _number(last))
    return _Rule(pattern, fractions, proportions, sum(not at for _, at, _ in points))


def _number(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"`{text}` is not a number from 0 to 1" if text else "a value is missing")
