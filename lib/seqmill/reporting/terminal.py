"""Messages and tables on the terminal. A table's cells are never read as markup."""

import shutil
import sys
from collections.abc import Sequence

from rich.cells import cell_len

GAP = "  "


def say(message: str) -> None:
    print(f"seqmill: {message}", file=sys.stderr, flush=True)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]
) -> None:
    """Text goes to the left and numbers to the right. A heading may have two lines."""
    headings = [name.rpartition("\n")[::2] for name in header]
    lines = [*filter(any, zip(*headings, strict=True)), *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    width = sum(widths) + len(GAP) * (len(widths) - 1)
    if sys.stdout.isatty() and width > shutil.get_terminal_size().columns:
        _print_folded(header, rows, is_text)
        return
    # By hand, because rich takes a second to lay out the rows of a large sweep.
    texts = [GAP.join(map(_padded, line, widths, is_text)).rstrip() for line in lines]
    texts.insert(len(texts) - len(rows), "─" * width)
    print("", *texts, "", sep="\n")


def _padded(text: str, width: int, is_text: bool) -> str:
    padding = " " * (width - cell_len(text))
    return text + padding if is_text else padding + text


def _print_folded(
    header: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, left in zip(header, is_text, strict=True):
        table.add_column(Text(name), justify="left" if left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(highlight=False).print(table)
