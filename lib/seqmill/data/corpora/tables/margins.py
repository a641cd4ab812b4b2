"""The rows around a table's items: a title above them, a rule under the header, a total below.

A title in the first 20 lines is skipped if it stands above a header or a blank row, or after
`#`. Otherwise it is a broken record, unless a later row also fills only its first cell.

A last row with a word such as `Total` is skipped if one of its numbers is its column's sum or
count. Otherwise it is a broken record, unless its numbers also stand above it.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from seqmill.data.corpora.tables.labels import number_of
from seqmill.names import SUMMARY_NAME

Cells = Sequence[str]

_RULE = re.compile(r"[-=:+ ]*")


def is_blank(cells: Cells) -> bool:
    return not any(map(str.strip, cells))


def fills_several_columns(rows: Sequence[Cells]) -> bool:
    """Whether there are a few rows, and none has only its first cell filled, as a title has."""
    filled = [cells for cells in rows if not is_blank(cells)]
    return len(filled) > 1 and not any(is_blank(cells[1:]) for cells in filled)


def is_set_apart(title: Sequence[Cells]) -> bool:
    """Whether these rows can only be a title: a blank row ends them, or they are comments."""
    return is_blank(title[-1]) or all(len(cells) == 1 and cells[0][:1] == "#" for cells in title)


def is_rule(cells: Cells) -> bool:
    """Whether the row only underlines a header. Two single dashes may be a pair."""
    has_no_text = all(map(_RULE.fullmatch, cells))
    return has_no_text and any(len(cell.strip()) not in (1, 2) for cell in cells)


def looks_like_summary(cells: Cells) -> bool:
    """Whether the row has a word such as `Total`, and otherwise only numbers."""
    if not cells or cells[-1][:1].isalpha():  # Text in the last cell is quickest to see.
        return False
    if not SUMMARY_NAME.fullmatch(next(filter(None, cells), "")):
        return False
    others = [cell for cell in cells if cell.strip()][1:]
    return bool(others) and None not in map(number_of, others)


def judge_summary(cells: Cells, above: Iterable[Cells]) -> Literal["total", "item", "unclear"]:
    """Compare such a row with the rows above it. `Average,3` may well be a review."""
    numbers = {i: number for i, cell in enumerate(cells) if (number := number_of(cell)) is not None}
    sums, unseen, count = dict.fromkeys(numbers, 0.0), set(numbers), 0
    for row in above:
        count += 1
        for index, number in numbers.items():
            value = number_of(row[index]) if index < len(row) else None
            sums[index] += value or 0
            if value == number:
                unseen.discard(index)
    if not unseen:
        return "item"
    totals = (math.isclose(numbers[i], sums[i]) or numbers[i] == count for i in unseen)
    return "total" if any(totals) else "unclear"
