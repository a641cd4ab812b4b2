"""`parallel-text`: two files, in which line n of one translates line n of the other."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from seqmill.data.corpora.parallel.pair import FilesFormat, Pair
from seqmill.errors import UserError
from seqmill.files.kinds import refuse_other_format
from seqmill.files.lines import BREAKS, one_line, read_blocks, read_lines

_BATCH_LINES = 1024
_ROW = re.compile(r'\s*[\[{]\s*["{]|[^\n]*\S\t\S')


class ParallelText(FilesFormat):
    """Text files with one sentence a line."""

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        paths = [self.source.local, *self.target_paths]
        for path in paths:
            head = next(read_blocks(path, self.encoding), "")
            refuse_other_format(path, head)
            if path == paths[0] and path in paths[1:] and _ROW.match(head):
                raise UserError(
                    f"{path} is named as both sides, and looks like a table. Read it with "
                    "`format: parallel-table`."
                )
        if self.target is None:
            return map(Pair, _cleaned(read_lines(self.source.local, self.encoding)))
        return self._pairs(paths)

    def _pairs(self, paths: list[Path]) -> Iterator[Pair]:
        # A model's output may end in empty lines that do belong to a pair. So blank lines at the
        # end are ignored only if the other files have no text there either.
        blank_pairs = 0
        pair_of: Callable[..., Pair] = Pair.of if len(paths) > 2 else Pair
        for sides in zip_longest(*map(self._lines, paths)):
            if not any(sides):
                blank_pairs += 1
                continue
            if None in sides:
                raise UserError(
                    f"The {'two ' * (len(paths) == 2)}sides differ in length. "
                    f"{' '.join(map(self._survey, paths))} Each line needs its partner on the same "
                    "line of the other file: look for a stray, missing or wrapped line."
                )
            while blank_pairs:
                blank_pairs -= 1
                yield Pair.of(*[""] * len(paths))
            yield pair_of(*sides)

    def _lines(self, path: Path) -> Iterator[str]:
        return _cleaned(read_lines(path, self.encoding, keep_blank_end=True))

    def _survey(self, path: Path) -> str:
        count = first_blank = 0
        for count, line in enumerate(self._lines(path), 1):
            if not (line or first_blank):
                first_blank = count
        blank = f"its first blank line is line {first_blank:,}" if first_blank else "none is blank"
        return f"{path} has {count:,} line{'' if count == 1 else 's'}, and {blank}."


def _cleaned(lines: Iterator[str]) -> Iterator[str]:
    """Apply `one_line` to each line. Breaks are rare, so search whole batches for them first."""

    def clean(batch: list[str]) -> Iterator[str]:
        text = "".join(batch)
        return map(one_line if any(mark in text for mark in BREAKS) else str.strip, batch)

    return chain.from_iterable(map(clean, iter(lambda: list(islice(lines, _BATCH_LINES)), [])))
