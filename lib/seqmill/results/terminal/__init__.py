"""Messages and tables on the terminal. A table's cells are never read as markup."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size

from seqmill.engine.runner.logs import DISPLAY_VARIABLE, LIVE
from seqmill.progress import ERASE_BELOW

GAP = "  "
LINE_WIDTH = 100
NARROWEST_COLUMN = 24
"""No text is wrapped to less than this."""
BOLD, PLAIN = "\x1b[1m", "\x1b[0m"
"""Around a number in a table, these take no room."""
_WORD = re.compile(r"[^ ,/]*[ ,/]?")


def write_line(text: str) -> None:
    """Print to standard error, above the live display if there is one."""
    is_live = os.environ.get(DISPLAY_VARIABLE) == LIVE and sys.stderr.isatty()
    sys.stderr.write(f"{ERASE_BELOW * is_live}{text}\n")  # In one piece, as jobs print too.
    sys.stderr.flush()


def say(message: str) -> None:
    write_line(f"seqmill: {message}")


def line_width() -> int:
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else LINE_WIDTH
    return min(columns, LINE_WIDTH)


def shortened(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, max(width - 1, 0)) + "…"


def table_width(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The width of the table if nothing is wrapped."""
    return _total(_widths(header, rows))


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    is_text: Sequence[bool],
    *,
    notes: Sequence[str] = (),
) -> None:
    """Text goes to the left and numbers to the right. A heading may have two lines.

    A table that is wider than `line_width()` has its longest texts wrapped. If that is not enough,
    it is printed in several parts, each of which repeats the leading columns of text.
    """
    # By hand, because rich takes a second to lay out the rows of a large sweep.
    limit, natural = line_width(), _widths(header, rows)
    unbroken = _widths([""] * len(header), rows)  # Of a column of numbers, only the heading wraps.
    least = [
        max(min(width, NARROWEST_COLUMN), 0 if wraps else numbers)
        for width, numbers, wraps in zip(natural, unbroken, is_text, strict=True)
    ]
    for columns in _parts(least, is_text, limit):
        widths = [natural[column] for column in columns]
        while _total(widths) > limit:
            can_shrink = [at for at, column in enumerate(columns) if widths[at] > least[column]]
            if not can_shrink:
                break
            widths[max(can_shrink, key=widths.__getitem__)] -= 1
        sides = [is_text[column] for column in columns]
        headings = zip(*(header[column].rpartition("\n")[::2] for column in columns), strict=True)
        lines = [line for row in filter(any, headings) for line in _lines(row, widths, sides)]
        lines.append("─" * _total(widths))
        for row in rows:
            lines += _lines([row[column] for column in columns], widths, sides)
        print("", *lines, sep="\n")
    print(*(line for note in notes for line in _wrapped(note, limit)), "", sep="\n")


def _widths(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    headings = zip(*(name.rpartition("\n")[::2] for name in header), strict=True)
    return [max(map(_length, column)) for column in zip(*headings, *rows, strict=True)]


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _parts(widths: list[int], is_text: Sequence[bool], limit: int) -> list[list[int]]:
    """The numbers of the columns in each part of the table."""
    names = [0, 1] if len(widths) > 2 and is_text[1] and _total(widths[:2]) <= limit / 2 else [0]
    parts = [list(names)]
    for column in range(len(names), len(widths)):
        if parts[-1] != names and _total([widths[each] for each in (*parts[-1], column)]) > limit:
            parts.append(list(names))
        parts[-1].append(column)
    return parts


def _lines(row: Sequence[str], widths: list[int], is_text: list[bool]) -> Iterator[str]:
    for texts in zip_longest(*map(_wrapped, row, widths), fillvalue=""):
        yield GAP.join(map(_padded, texts, widths, is_text)).rstrip()


def _wrapped(text: str, width: int) -> list[str]:
    """Breaks after a space, a comma or a slash if it can, which suits the names of variants."""
    if _length(text) <= width:
        return [text]
    lines = [""]
    for word in _WORD.findall(text):
        if cell_len(lines[-1] + word.rstrip()) <= width:
            lines[-1] += word
        else:
            lines += chop_cells(word, width)
    return [line.rstrip() for line in lines if line.strip()]


def _padded(text: str, width: int, is_text: bool) -> str:
    padding = " " * (width - _length(text))
    return text + padding if is_text else padding + text


def _length(text: str) -> int:
    return cell_len(text.replace(BOLD, "").replace(PLAIN, ""))
