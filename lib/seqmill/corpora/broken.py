"""Records that cannot be read: dropped from training data up to a share, and else all named."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from seqmill.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

REASON = "broken record"
NAMED_IN_ERROR = 100
NAMED_IN_LOG = 1000
# After so many, with fewer good records than broken ones, the rest of a file is not waited for.
HOPELESS = 1000


class TooManyBroken(UserError):
    """Ends the reading of a part, where any other UserError may be one record's."""


class BrokenRecords:
    """Those of one part. `share` is how many may be dropped, or None in a dev or test set."""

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
            remedy = "Nothing is dropped from a dev or test set, so mend or remove each."
        else:
            remedy = (
                f"Training data may lose {100 * self._share:g}% so. Mend them, or raise "
                "`filters.max_broken` to drop them."
            )
        named = self._messages[:NAMED_IN_ERROR]
        if self.count > len(named):
            named.append(f"... and {self.count - len(named):,} more.")
        facts = f"{self.count:,} of {total:,} records cannot be read. {remedy}"
        raise TooManyBroken("\n".join([facts, *named]))

    def report(self, dropped: Counter[str]) -> None:
        if self.count:
            dropped[REASON] += self.count
            log.warning("%s", f"{self.count:,} record(s) cannot be read, and are dropped:")
            for message in self._messages:
                log.info("%s", f"  {message}")
