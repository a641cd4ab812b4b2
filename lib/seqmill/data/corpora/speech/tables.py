"""Text files in which each line starts with a key of its own, as Kaldi writes them."""

from pathlib import Path
from typing import NamedTuple

from seqmill.errors import UserError
from seqmill.files.lines import read_lines


class Row(NamedTuple):
    place: str
    value: str


def read_table(path: Path, encoding: str | None = None) -> dict[str, Row]:
    """The rest of each line by its first word, in file order."""
    rows: dict[str, Row] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.lstrip("\ufeff").split(maxsplit=1):
            key, place = fields[0], f"{path}, line {number}"
            if key in rows:
                raise UserError(f"{place}: `{key}` already appears in {rows[key].place}. Keep one.")
            rows[key] = Row(place, "".join(fields[1:]).strip())
    return rows
