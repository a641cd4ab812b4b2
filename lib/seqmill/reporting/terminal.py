"""Tables on the terminal, whose cells are never read as markup."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]
) -> None:
    """Text goes to the left and may fold. Numbers go to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, left in zip(header, is_text, strict=True):
        table.add_column(Text(name), justify="left" if left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 10_000, highlight=False).print(table)
