"""The columns that a format asks of a table, and the text of their cells."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator

from seqmill.errors import UserError, did_you_mean
from seqmill.names import meant_by


def _check_column(column: Any) -> Any:
    if isinstance(column, bool) or not isinstance(column, int | float | str):
        raise ValueError(f"found `{column}`, but this must be the name or number of one column")
    if isinstance(column, int) and column < 1:
        raise ValueError("columns are counted from 1")
    return column


Column = Annotated[int | str, BeforeValidator(_check_column)]

Row = tuple[str, list[Any]]
"""(the row's file and line, a cell for each wanted column). Cells of CSV and TSV are strings, and
an optional column that the table lacks gives None."""
Keys = tuple[str, ...]
"""The path of keys to a value in nested objects."""


def as_text(value: Any) -> str:
    """Raises ValueError for a list or an object."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        raise ValueError("must be one text or number")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_it_is(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Wanted:
    setting: str
    """The key by which a user chooses this column."""
    names: tuple[int | str, ...]
    """Its number or name. Of several names, the first that the table has is taken."""
    convert: Callable[[Any], Any] = as_text
    """Converts a value of JSON or Parquet to the cell that the format wants."""
    is_optional: bool = False

    def find_among(self, available: Mapping[str, Keys]) -> Keys:
        """This column's keys, or none, given the keys that each name stands for."""
        found = (meant_by(str(name), available) for name in self.names)
        return next((available[name] for name in found if name), ())

    def missing(self, place: str, available: Iterable[Keys]) -> UserError:
        names = [".".join(keys) for keys in available]
        return UserError(
            f"{place}: there is no `{self.names[0]}` (`{self.setting}`). "
            + did_you_mean(str(self.names[0]), names)
        )

    def cell(self, value: Any, place: str, keys: Keys) -> Any:
        try:
            return self.convert(value)
        except ValueError as error:
            fault = "is not UTF-8" if isinstance(error, UnicodeError) else error
            raise UserError(
                f"{place}: `{'.'.join(keys)}` {fault}. Check `{self.setting}`."
            ) from None


def find_columns(columns: Sequence[Wanted], available: Iterable[Keys]) -> list[Keys]:
    """Each column's keys, or none if it is missing.

    A name may leave out the object that it is in if that is `translation`, or if that object alone
    holds all the columns. Otherwise `label` could find `user.label`, which is something else.
    """
    dotted = {".".join(keys): keys for keys in available}
    found = [column.find_among(dotted) for column in columns]
    required = [index for index, column in enumerate(columns) if not column.is_optional]
    if all(found[index] for index in required):
        return found
    children = defaultdict[Keys, dict[str, Keys]](dict)
    for keys in dotted.values():
        children[keys[:-1]][keys[-1]] = keys
    readings = []
    for parent, names in children.items():
        reading = [k or column.find_among(names) for k, column in zip(found, columns, strict=True)]
        holds_all = len(required) > 1 and all(reading[i][:-1] == parent for i in required)
        if parent and (holds_all or parent[-1] == "translation"):
            readings.append(reading)
    return readings[0] if len(readings) == 1 else found


def keys_within(record: dict[str, Any], outer: Keys = ()) -> Iterator[Keys]:
    for key, value in record.items():
        yield (*outer, key)
        if isinstance(value, dict):
            yield from keys_within(value, (*outer, key))


def settings_of(columns: Sequence[Wanted]) -> str:
    settings = dict.fromkeys(column.setting for column in columns if not column.is_optional)
    return " and ".join(f"`{setting}`" for setting in settings)
