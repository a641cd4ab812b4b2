"""A sentence pair, the reasons to drop one, and what all formats of pairs share."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from seqmill.data.corpora.format import Filters, Item, OneOrMore, TextFormat, as_tuple
from seqmill.errors import UserError
from seqmill.files.lines import one_line
from seqmill.settings import File, Positive

_PLACEHOLDER = re.compile(
    r"""
      \$[A-Za-z_]                                           # $name
    | \{[^{}\s]*\} | \{\{                                   # {0}, ${name}, {{ name }}
    | %(\(\w+\)|\d+\$)?[-+\#]?\d*(\.\d+)?l{0,2}[sdifrux]\b  # %s, %(count)d, %1$s
    """,
    re.VERBOSE,
)
_MARKUP = re.compile(r"<[/!]?[A-Za-z][^<>]*>|&(?:[A-Za-z]{2,8}|#\d+|#x[0-9A-Fa-f]+);")


class Pair(Item):
    """A sentence and, if it is known, its translation. Each side is `one_line` of text."""

    unstored_default: ClassVar[bytes] = b"[]"

    source: str
    target: str | None = None
    more_targets: tuple[str, ...] = ()
    """Further references. Models learn from `target` alone."""

    @property
    def references(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *self.more_targets)

    @classmethod
    def of(cls, source: str, *targets: str) -> Self:
        return cls(source, targets[0], targets[1:]) if targets else cls(source)

    def as_json(self) -> dict[str, Any]:
        several = {"references": self.references} if self.more_targets else {}
        return {"source": self.source, "target": self.target, **several}

    def key(self) -> str:
        return self.source

    def texts(self) -> dict[str, str]:
        if self.target is None:
            return {"source": self.source}
        return {"source": self.source, "target": self.target}

    @classmethod
    def from_input(cls, given: Any) -> Self:
        if not isinstance(given, str):
            raise UserError(f"Each input must be a string, but one is {type(given).__name__}.")
        return cls(one_line(given))


class PairFilters(Filters):
    """Reasons to drop a training pair. One with an empty side is always dropped."""

    min_length: Positive | None = None
    """Drop a pair with a side shorter than this."""
    max_length: Positive | None = None
    """Drop a pair with a side longer than this."""
    max_ratio: Annotated[float, Field(ge=1)] | None = None
    """Drop a pair with one side more than this many times as long as the other."""
    unit: Literal["words", "characters"] = "words"
    """What lengths count. Words are what white space separates."""
    drop_identical: bool = False
    """Drop a pair whose sides are the same, case aside."""
    drop_placeholders: bool = False
    """Drop a pair that holds a placeholder such as `%s`, `{0}` or `${name}`."""
    drop_markup: bool = False
    """Drop a pair that holds an HTML or XML tag or entity."""
    drop_duplicates: Literal["pair", "source"] | None = None
    """Within a part, keep only the first of equal pairs, or of pairs with equal sources."""

    @model_validator(mode="after")
    def _lengths_leave_room(self) -> Self:
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise ValueError("`min_length` is above `max_length`, so every pair would be dropped")
        return self

    def apply(self, items: Iterator[Pair], dropped: Counter[str]) -> Iterator[Pair]:
        pairs = self._drop_by_content(items, dropped)
        if self.min_length or self.max_length or self.max_ratio:
            pairs = self._drop_by_length(pairs, dropped)
        # Last, so that a pair which another filter drops does not count as the first copy.
        if self.drop_duplicates:
            from seqmill.data.corpora.duplicates import drop_duplicates  # Planning needs no numpy.

            key = Pair.key if self.drop_duplicates == "source" else _both_sides
            pairs = drop_duplicates(pairs, key, dropped, f"duplicate {self.drop_duplicates}")
        return pairs

    def _drop_by_content(self, pairs: Iterator[Pair], dropped: Counter[str]) -> Iterator[Pair]:
        identical, placeholders = self.drop_identical, self.drop_placeholders
        markup = self.drop_markup
        for pair in pairs:
            if not pair.source or pair.target == "":
                dropped["empty side"] += 1
            elif identical and _is_copy(pair):
                dropped["identical sides"] += 1
            elif placeholders and _has_placeholder(_both_sides(pair)):
                dropped["placeholder"] += 1
            elif markup and _has_markup(_both_sides(pair)):
                dropped["markup"] += 1
            else:
                yield pair

    def _drop_by_length(self, pairs: Iterator[Pair], dropped: Counter[str]) -> Iterator[Pair]:
        length = _count_words if self.unit == "words" else len
        min_length, max_length = self.min_length or 0, self.max_length or math.inf
        max_ratio = self.max_ratio or math.inf
        for pair in pairs:
            shorter, longer = length(pair.source), length(pair.target or pair.source)
            if shorter > longer:
                shorter, longer = longer, shorter
            if shorter < min_length:
                dropped["too short"] += 1
            elif longer > max_length:
                dropped["too long"] += 1
            elif longer / shorter > max_ratio:
                dropped["length ratio"] += 1
            else:
                yield pair


class PairFormat(TextFormat):
    """A part whose items are pairs."""

    item: ClassVar[type[Item]] = Pair

    filters: PairFilters = PairFilters()
    """Which training pairs to drop."""


def _without_needless_list(given: Any) -> Any:
    """Treat `[a]` as `a`, so that both have the same hash."""
    return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given


class FilesFormat(PairFormat):
    """A part with a file for each side."""

    source: File
    """The sentences to translate."""
    target: Annotated[OneOrMore[File], BeforeValidator(_without_needless_list)] | None = None
    """Their translations, or a list of files for several references. Without any, the split is
    decoded but not scored."""

    @property
    def has_references(self) -> bool:
        return self.target is not None

    @property
    def names_several_references(self) -> bool:
        return isinstance(self.target, tuple)

    @property
    def target_paths(self) -> list[Path]:
        return [file.local for file in as_tuple(self.target)]


def _both_sides(pair: Pair) -> str:
    return f"{pair.source}\t{pair.target or ''}"


def _is_copy(pair: Pair) -> bool:
    source, target = pair.source, pair.target or ""
    return len(source) == len(target) and source.lower() == target.lower()


def _count_words(text: str) -> int:
    return len(text.split())


# Testing for a single character first is many times faster than the regex, and most text has none.
def _has_placeholder(text: str) -> bool:
    return ("%" in text or "{" in text or "$" in text) and bool(_PLACEHOLDER.search(text))


def _has_markup(text: str) -> bool:
    return ("<" in text or "&" in text) and bool(_MARKUP.search(text))
