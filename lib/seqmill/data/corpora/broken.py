"""Handles unreadable records. Training data may drop a small share; otherwise they are an error."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from seqmill.errors import UserError
from seqmill.wording import counted

log = logging.getLogger(__name__)

T = TypeVar("T")

REASON = "broken record"
NAMED_IN_ERROR = 100
NAMED_IN_LOG = 1000
# Stop reading a file after this many broken records, if they outnumber the good ones.
HOPELESS = 1000


class TooManyBroken(UserError):
    """Stops the reading of a part. Any other UserError may be counted as one broken record."""


class BrokenRecords:
    """The broken records of one part. `share` is the fraction that may be dropped, or None for a
    dev or test set."""

    def __init__(self, share: float | None) -> None:
        self._share, self._messages = share, list[str]()
        self.count = self.good = 0

    def count_good(self, items: Iterator[T]) -> Iterator[T]:
        for item in items:
            self.good += 1
            yield item

    def add(self, error: UserError) -> None:
        if isinstance(error, TooManyBroken):
            raise error
        self.count += 1
        if self.count <= NAMED_IN_LOG:
            self._messages.append(str(error))
        if self.count >= HOPELESS and self.count > self.good and (self._share or 0) < 0.5:
            self.check()

    def check(self) -> None:
        total = self.count + self.good
        if self.count <= (self._share or 0) * total:
            return
        if self._share is None:
            remedy = "Nothing is dropped from a dev or test set, so fix or remove each."
        else:
            remedy = (
                f"At most {100 * self._share:g}% of the training data may be dropped for that. Fix "
                "the records, or raise `filters.max_broken`."
            )
        named = self._messages[:NAMED_IN_ERROR]
        if self.count > len(named):
            named.append(f"... and {self.count - len(named):,} more.")
        facts = f"{self.count:,} of {counted(total, 'record')} cannot be read. {remedy}"
        raise TooManyBroken("\n".join([facts, *named]))

    def report(self, dropped: Counter[str]) -> None:
        if self.count:
            dropped[REASON] += self.count
            log.warning("%s", f"dropped {counted(self.count, 'record')} that cannot be read:")
            for message in self._messages:
                log.info("%s", f"  {message}")
