"""`parallel-table` and `tsv`: a pair in each row of a table."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from seqmill.data.corpora.format import OneOrMore, Workspace, as_tuple
from seqmill.data.corpora.parallel.pair import Pair, PairFormat
from seqmill.data.corpora.tables.columns import Column, Wanted, as_text
from seqmill.data.corpora.tables.format import TableFormat
from seqmill.data.corpora.tables.labels import number_of
from seqmill.errors import UserError
from seqmill.files.lines import one_line, read_lines

ROWS_SAMPLED = 200

_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-_][A-Za-z]{2,4})?")


class ParallelTable(PairFormat, TableFormat):
    """A table with one pair a row."""

    source_column: Column = "source"
    """The sources' column: its name, such as `translation.en`, or its number, counted from 1."""
    target_column: OneOrMore[Column] | None = "target"
    """The translations' column, a list of them for several references, or `null` for none."""
    target_lists: Literal["references", "words"] | None = None
    """What a list in a target's cell holds. If unset, it is references, but it is an error if all
    lists hold only single words."""

    @property
    def has_references(self) -> bool:
        return self.target_column is not None

    @property
    def names_several_references(self) -> bool:
        return len(as_tuple(self.target_column)) > 1

    def read_in(self, workspace: Workspace) -> Iterator[Pair]:
        columns = [Wanted("source_column", (self.source_column,))]
        convert = _joined if self.target_lists == "words" else _texts
        names: tuple[Column, ...] = as_tuple(self.target_column)
        columns += [Wanted("target_column", (name,), convert) for name in names]
        first_of_words, is_clear = None, self.target_lists is not None
        for place, (source, *targets) in self.all_rows(columns, workspace):
            if len(targets) == 1 and isinstance(targets[0], str):
                yield Pair(one_line(source), one_line(targets[0]))
            else:
                texts = [t for cell in targets for t in ([cell] if isinstance(cell, str) else cell)]
                if not is_clear:
                    is_clear = any(" " in text.strip() for text in texts)
                    if not first_of_words and " " in source and any(map(_are_words, targets)):
                        first_of_words = f"{place}: the target is {texts[:10]}"
                yield Pair.of(one_line(source), *map(one_line, texts))
        if first_of_words and not is_clear:
            raise UserError(
                f"{first_of_words}, and all targets are lists of single words. If each list is a "
                "sentence, set `target_lists: words`, and otherwise `target_lists: references`."
            )


def _joined(value: Any) -> str:
    return " ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def _texts(value: Any) -> str | list[str]:
    """A cell may hold a list of references."""
    return list(map(as_text, value or [""])) if isinstance(value, list) else as_text(value)


def _are_words(cell: str | list[str]) -> bool:
    """Whether a list looks like one tokenized sentence. Several references in a script without
    spaces look the same, so at least one entry must be ASCII."""
    is_long_list = isinstance(cell, list) and len(cell) > 2
    return is_long_list and all(" " not in text for text in cell) and any(map(str.isascii, cell))


def _non_text_kind(cells: list[str]) -> str | None:
    if all(number_of(cell) is not None for cell in cells):
        return "numbers"
    is_code = len(cells) > 1 and len(set(cells)) == 1 and _LANGUAGE_CODE.fullmatch(cells[0])
    return "a language code" if is_code else None


class Tsv(ParallelTable):
    """A `parallel-table` whose columns are by default the first two.

    A blank row is an empty pair. It is an error if one of those columns holds only numbers, or
    one language code beside two columns of text.
    """

    source_column: Column = 1
    """The sources' column: its number, counted from 1, or its name in the header."""
    target_column: OneOrMore[Column] | None = 2
    """The translations' column, a list of them for several references, or `null` for none."""

    @property
    def keeps_blank_rows(self) -> bool:
        return True  # Such a file is often two text files, pasted side by side.

    def read_in(self, workspace: Workspace) -> Iterator[Pair]:
        if (self.source_column, self.target_column) == (1, 2):
            self._check_for_ids()
        return super().read_in(workspace)

    def _check_for_ids(self) -> None:
        """Refuse an export such as Tatoeba's, with ids, scores or language codes before the
        sentences."""
        path = self.tables()[0]
        if self.kind_of(path) != "delimited":
            return
        lines = filter(str.strip, islice(read_lines(path, self.encoding), 1, ROWS_SAMPLED))
        delimiter = self.delimiter or "\t"
        rows = [line.split(delimiter) for line in lines if delimiter in line]
        columns = [[cell.strip(' "') for cell in cells] for cells in zip(*rows, strict=False)]
        kinds = dict(enumerate(map(_non_text_kind, columns), 1))
        texts = [n for n, cells in enumerate(columns, 1) if all(cells) and not kinds[n]]
        if not (odd := next((n for n in (1, 2) if kinds.get(n)), None)):
            return
        if len(texts) < (1 if kinds[odd] == "numbers" else 2):
            return
        source, target, *_ = *texts, "null"
        raise UserError(
            f"{path}: column {odd} holds only {kinds[odd]}, such as `{columns[odd - 1][0]}`. "
            f"For its texts, set `source_column: {source}` and `target_column: {target}`. "
            "If the first two columns are meant, use `format: parallel-table` with "
            "`source_column: 1` and `target_column: 2`."
        )
