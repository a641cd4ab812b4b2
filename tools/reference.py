"""docs/settings.md, from the classes that check a config."""

import json
from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import to_jsonable_python

from seqmill.corpora import FORMATS
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.families.family import FamilySettings
from seqmill.plan.corpora import CorpusKeys
from seqmill.plan.settings import Config, ExperimentKeys, MetricKeys
from seqmill.settings import File, Settings

INTRODUCTION = """# Settings

Every key of a config, generated from the classes that check it by `make reference`. A key is
listed again under a family or format only where its default differs there. `*` stands for any name.
The family `huggingface` is listed once for each task, which follows from an experiment's corpus.
"""

Row = tuple[str, str, str]


def settings_reference() -> str:
    shared = [*_rows(FamilySettings), *_rows(MetricKeys, prefix="score.")]
    blocks = [
        INTRODUCTION,
        _table("## The config", list(_rows(Config))),
        _table("## A file", list(_rows(File))),
        _table("## A corpus", list(_rows(CorpusKeys))),
        _table(
            "## An experiment", [r for r in _rows(ExperimentKeys) if ".*." not in r[0]] + shared
        ),
    ]
    groups: dict[str, Mapping[str, type[Settings]]] = {
        "Family": {name: family.settings for name, family in RUNNABLE_FAMILIES.items()},
        "Format": FORMATS,
    }
    for kind, classes in groups.items():
        first_under: dict[tuple[Row, ...], str] = {}
        for name, cls in classes.items():
            rows = [row for row in _rows(cls) if row not in shared]
            blocks.append(_table(f"## {kind} `{name}`", _shortened(rows, name, first_under)))
    return "\n".join(blocks)


def _shortened(rows: list[Row], name: str, first_under: dict[tuple[Row, ...], str]) -> list[Row]:
    """A section that stands in full further up is only pointed to."""
    sections: dict[str, list[Row]] = {}
    for row in rows:
        sections.setdefault(row[0].partition(".")[0], []).append(row)
    short: list[Row] = []
    for key, section in sections.items():
        first = first_under.setdefault(tuple(section), name)
        short += (
            section if first == name or len(section) == 1 else [(key, "", f"As for `{first}`.")]
        )
    return short


def _rows(cls: type[Settings], defaults: Any = None, prefix: str = "") -> Iterator[Row]:
    for key, field in cls.model_fields.items():
        default = getattr(defaults, key) if isinstance(defaults, cls) else field.default
        meaning = " ".join((field.description or "").split())
        kinds = list(_alternatives(field.annotation))
        if choices := [f"`{c}`" for _, k in kinds if get_origin(k) is Literal for c in get_args(k)]:
            meaning += f" One of {', '.join(choices)}." * (len(choices) > 1)
        if not isinstance(default, Settings):
            shown = json.dumps(to_jsonable_python(default, fallback=str), ensure_ascii=False)
            if any(getattr(each, "json_schema_input_type", None) is str for each in field.metadata):
                shown += " s" if field.annotation is float else " MB"  # A duration or a size.
            yield prefix + key, "required" if field.is_required() else f"`{shown}`", meaning.strip()
        for place, kind in kinds:
            if isinstance(kind, type) and issubclass(kind, Settings) and kind is not File:
                yield from _rows(kind, default, f"{prefix}{key}{place}.")


def _alternatives(annotation: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """The types within an annotation, each with its place below the key."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0], place)
    elif origin in (Union, UnionType, tuple, list, dict):
        inner = place if origin in (Union, UnionType) else f"{place}.*"
        for argument in arguments[-1:] if origin is dict else arguments:
            yield from _alternatives(argument, inner)
    elif annotation not in (NoneType, ...):
        yield place, annotation


def _table(heading: str, rows: list[Row]) -> str:
    lines = [heading, "", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, default, meaning in dict.fromkeys(rows):
        cells = (cell.replace("|", "\\|") for cell in (f"`{key}`", default, meaning))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
