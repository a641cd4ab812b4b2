"""What `--by` sorts a split's items by: their length, one of their fields, or a file of tags."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.corpora.format import Item
from seqmill.data.text.scripts import UNSPACED, evident_language
from seqmill.errors import UserError
from seqmill.files.kinds import refuse_other_format
from seqmill.files.lines import read_blocks, read_lines
from seqmill.results.compare.items import path_for_split
from seqmill.scoring.transcripts import check_has_every_id
from seqmill.wording import counted

LENGTH, NO_TAG = "length", "(none)"
RANGES = 5
"""Numbers are cut into at most this many ranges, which hold about equally many items."""
Grouping = tuple[str, dict[str, list[int]]]
"""A title, and for each bucket the positions of its items in the split."""
_AFTER_ID = re.compile(r"[^\s,;]* *([\t,;])")


def group_items(by: str, items: list[Item], split: str) -> Grouping:
    name, _, edges = by.partition(":")
    fields = [item.as_json() for item in items]
    if name == LENGTH:
        return _by_length(items, _edges(edges))
    if name in fields[0] and isinstance(fields[0][name], float):
        title = "duration in seconds" if name == "duration" else name
        return title, _ranges([each[name] for each in fields], _edges(edges))
    if by in fields[0]:
        if not any(each.get(by) for each in fields):
            raise UserError(
                f"`--by`: no item of `{split}` has a {by}. Give a file of tags instead."
            )
        return by, _by_tag([str(each.get(by) or "") for each in fields], f"the {by}")
    if (path := path_for_split(by, split)).exists():
        tags = read_tags(path, [getattr(item, "id", None) for item in items], split)
        return "tag", _by_tag(tags, f"the tag in {path}")
    usable = [key for key in ("speaker", "duration", "label") if key in fields[0]]
    raise UserError(
        f"`--by`: `{path}` is no file, and no field of the items of `{split}`. Give "
        + "".join(f"`{key}`, " for key in [LENGTH, *usable])
        + "or a file with one tag for each item."
    )


def read_tags(path: Path, ids: Sequence[str | None], split: str) -> list[str]:
    """One tag per item: a line for each in order, or lines of `id tag` in any order. A file with
    ids may cover other splits too, as Kaldi's `utt2spk` does."""
    refuse_other_format(path, next(read_blocks(path), ""))
    lines = [line.lstrip("\ufeff").strip() for line in read_lines(path, keep_blank_end=True)]
    names = ["_".join(name.split()) for name in ids if name is not None]
    if tags := _tags_by_id(path, lines, set(names)):
        check_has_every_id(path, tags, names, split)
        return [tags[name] for name in names]
    while len(lines) > len(ids) and not lines[-1]:
        lines.pop()
    if len(lines) != len(ids):
        raise UserError(
            f"{path} has {counted(len(lines), 'line')}, but the split `{split}` has "
            f"{counted(len(ids), 'item')}. Give one tag a line, in the order of the items and "
            "with no header" + (", or lines of `id tag`." if names else ".")
        )
    if several := next((number for number, line in enumerate(lines, 1) if "\t" in line), None):
        raise UserError(
            f"{path}, line {several} has several columns, and does not start with an item's id. "
            "Keep only the column of tags" + (", or put the ids first." if names else ".")
        )
    return list(map(_cleaned, lines))


def _tags_by_id(path: Path, lines: list[str], ids: set[str]) -> dict[str, str]:
    """Empty if the lines do not start with ids."""
    cells_by_line = {number: _cells(line) for number, line in enumerate(lines, 1)}
    rows = {number: cells for number, cells in cells_by_line.items() if cells and cells[0] in ids}
    if all(len(cells) == 1 for cells in rows.values()):  # Tags may equal ids, if both are numbers.
        return {}
    tags: dict[str, str] = {}
    for number, (name, *rest) in rows.items():
        if len(rest) > 1:
            raise UserError(
                f"{path}, line {number} has {1 + len(rest)} columns. Keep two: the id and the tag."
            )
        tag = "".join(rest)
        if tags.setdefault(name, tag) != tag:
            raise UserError(
                f"{path}, line {number}: `{name}` already has the tag `{tags[name]}`. Keep one."
            )
    return tags


def _cells(line: str) -> list[str]:
    """What follows the first word tells how the line is divided. Empty cells are left out."""
    if delimiter := _AFTER_ID.match(line):
        cells = next(csv.reader([line], delimiter=delimiter[1], skipinitialspace=True))
    else:
        cells = line.split(maxsplit=1)
    return list(filter(None, map(_cleaned, cells)))


def _cleaned(cell: str) -> str:
    """Without the quotes and empty cells that a spreadsheet adds."""
    cell = unicodedata.normalize("NFC", " ".join(cell.split())).strip(",; ")
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1].replace('""', '"').strip()
    return cell


def _by_tag(tags: list[str], what: str) -> dict[str, list[int]]:
    members = defaultdict(list)
    for position, tag in enumerate(tags):
        members["" if tag == NO_TAG else tag].append(position)
    if len(members) == len(tags) > 2:
        raise UserError(
            f"`--by`: {what} is different for each of the {len(tags):,} items, as in "
            f"`{tags[0]:.50}` and `{tags[1]:.50}`, so there is nothing to group."
        )
    return {tag or NO_TAG: members[tag] for tag in sorted(members, key=_natural_order)}


def _natural_order(tag: str) -> tuple[bool, list[Any]]:
    """`speaker2` before `speaker10`, and the items with no tag last."""
    parts = re.split(r"(\d+)", tag)
    return not tag, [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _by_length(items: list[Item], edges: list[float]) -> Grouping:
    """The length of the reference, as in compare-mt. It is the last of an item's texts."""
    texts = [["", *item.texts().values()][-1] for item in items]
    if evident_language(texts) in UNSPACED:
        lengths = [len("".join(text.split())) for text in texts]
        return "length in characters", _ranges(lengths, edges)
    return "length in words", _ranges([len(text.split()) for text in texts], edges)


def _edges(written: str) -> list[float]:
    parts = [part.strip() for part in written.split(",") if part.strip()]
    if not all(re.fullmatch(r"\d+(\.\d+)?", part) for part in parts):
        raise UserError(
            f"`--by`: `{written}` is no list of numbers. Write it as `length:10,20,30`."
        )
    return sorted(set(map(float, parts)))


def _ranges(numbers: Sequence[float], edges: list[float]) -> dict[str, list[int]]:
    """Each edge starts a new range. Ranges without an item are left out."""
    values = np.array(numbers)
    is_whole = values.dtype.kind == "i"
    if not edges:
        candidates = np.unique(values.round(1))
        share_below = np.sort(values).searchsorted(candidates) / len(values)
        nearest = {np.abs(share_below - part / RANGES).argmin() for part in range(1, RANGES)}
        edges = candidates[sorted(nearest)].tolist()
    bounds = [-np.inf, *(np.ceil(edges) if is_whole else edges), np.inf]
    members = {}
    for low, high in pairwise(bounds):
        if positions := np.flatnonzero((low <= values) & (values < high)).tolist():
            members[_range_name(low, high, is_whole)] = positions
    return members


def _range_name(low: float, high: float, is_whole: bool) -> str:
    if high == np.inf:
        return f"{low:g}+"
    if low == -np.inf:
        return f"<{high:g}"
    last = high - 1 if is_whole else high
    return f"{low:g}" if low == last else f"{low:g}–{last:g}"
