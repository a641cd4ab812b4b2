"""`parallel-text`: two files, in which line n of one translates line n of the other."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from seqmill.corpora.parallel.pair import BREAKS, Pair, PairPart, one_line
from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.settings import File

_BATCH_LINES = 1024


class ParallelText(PairPart):
    """Two text files with one sentence a line."""

    source: File
    """The sentences to translate."""
    target: File | None = None
    """Their translations. Without them the split is decoded but not scored."""

    @property
    def has_references(self) -> bool:
        return self.target is not None

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        if self.target is None:
            return map(Pair, _cleaned(read_lines(self.source.local, self.encoding)))
        return self._pairs(self.source, self.target)

    def _pairs(self, source_file: File, target_file: File) -> Iterator[Pair]:
        # A model's output may end in empty lines that have partners, so blank lines at the end
        # are padding only where the other file has no text either.
        blank_pairs = 0
        for source, target in zip_longest(self._lines(source_file), self._lines(target_file)):
            if not (source or target):
                blank_pairs += 1
                continue
            if source is None or target is None:
                raise UserError(
                    f"The two sides differ in length. {self._survey(source_file)} "
                    f"{self._survey(target_file)} Each line needs its partner on the same line "
                    "of the other file: look for a stray, missing or wrapped line."
                )
            while blank_pairs:
                blank_pairs -= 1
                yield Pair("", "")
            yield Pair(source, target)

    def _lines(self, file: File) -> Iterator[str]:
        return _cleaned(read_lines(file.local, self.encoding, keep_blank_end=True))

    def _survey(self, file: File) -> str:
        count = first_blank = 0
        for count, line in enumerate(self._lines(file), 1):
            if not (line or first_blank):
                first_blank = count
        blank = f"its first blank line is line {first_blank:,}" if first_blank else "none is blank"
        return f"{file.local} has {count:,} line{'' if count == 1 else 's'}, and {blank}."


def _cleaned(lines: Iterator[str]) -> Iterator[str]:
    """`one_line` of each. Breaks are rare, and a batch is searched far faster than its lines."""

    def clean(batch: list[str]) -> Iterator[str]:
        text = "".join(batch)
        return map(one_line if any(mark in text for mark in BREAKS) else str.strip, batch)

    return chain.from_iterable(map(clean, iter(lambda: list(islice(lines, _BATCH_LINES)), [])))
