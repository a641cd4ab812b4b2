"""docs/settings.md, from the classes that check a config."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import to_jsonable_python

from seqmill.data.corpora import FORMATS
from seqmill.engine.plan.config.corpora import CorpusKeys
from seqmill.engine.plan.config.keys import (
    Config,
    ExperimentKeys,
    MetricKeys,
    MixKeys,
    RescoreKeys,
    Resources,
)
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.families.family import FamilySettings
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import File, NewDefault, Settings, affected_steps
from tools.descriptions import description_of

INTRODUCTION = """# Settings

This page lists every key of a config with its default. `make reference` generates it from the
classes that check a config.

- A dotted key is nested in YAML: `train.epochs` is written `train: {epochs: 10}`.
- `*` stands for a name of your choice, or for each entry of a list.
- `null` means that the key is unset. Its description then says what happens.
- "Not hashed" marks a key that you can change without running anything again.
- A family lists a `train` key only if its default or meaning differs there.
- The family `huggingface` is listed once for each task. An experiment's corpus decides the task.
  With a `prompt`, the tables named `prompted` apply.
- A change runs the steps that read the key again, and the steps that need their results. `model` is
  read by `train` and `package`. `train`, `decode` and `score` are read by the step of that name.
  Each family lists the steps of its other sections, where `prepare` stands for jobs such as
  learning subwords, building a language model and tuning its weight. Tuning may read `score` too.
"""
RESOURCES = """These keys go under `resources.<step>`, an experiment's `resources.<step>`, or
`steps.<name>.resources`. See [the cluster](cluster.md#say-what-jobs-need)."""
OWN_PARTS = "Every built-in family takes these keys. See [your own idea](own-ideas.md)."
RESCORING = (
    "Every recogniser and translator takes these keys. See [rescoring](prompts.md#rescoring)."
)

Row = tuple[str, str, str]


def settings_reference() -> str:
    train = [*_rows(FamilySettings), *_rows(MixKeys, prefix="train.mix.")]
    own_parts = [
        *_rows(ExtensibleModelSettings, prefix="model."),
        *_rows(MetricKeys, prefix="score."),
    ]
    general = {
        "The config": _table(_rows(Config)),
        "Resources": f"{RESOURCES}\n\n{_table(_rows(Resources))}",
        "A file": _table(_rows(File)),
        "A corpus": _table(_rows(CorpusKeys)),
        "An experiment": _table(_rows(ExperimentKeys)),
        "The `train` section": _table(train),
        "Your own layers, losses and metrics": f"{OWN_PARTS}\n\n{_table(own_parts)}",
        "Rescoring": f"{RESCORING}\n\n{_table(_rows(RescoreKeys, prefix='decode.'))}",
    }
    families = {name: family.settings for name, family in RUNNABLE_FAMILIES.items()}
    groups = {
        "General": general,
        "Families": _tables_of("Family", families, shared=train + own_parts),
        "Formats": _tables_of("Format", FORMATS, shared=[]),
    }
    contents = "".join(
        f"**{group}:** {', '.join(map(_link, tables))}\n\n" for group, tables in groups.items()
    )
    sections = (
        f"## {heading}\n\n{table}"
        for tables in groups.values()
        for heading, table in tables.items()
    )
    return f"{INTRODUCTION}\n{contents}" + "\n".join(sections)


def _tables_of(
    kind: str, classes: Mapping[str, type[Settings]], shared: list[Row]
) -> dict[str, str]:
    """The table of each family or format by its heading, without the rows that all share."""
    first_under: dict[tuple[Row, ...], str] = {}
    tables = {}
    for name, cls in classes.items():
        rows = [row for row in _rows(cls) if row not in shared]
        heading = f"{kind} `{name}`"
        tables[heading] = _steps_of(cls) + _table(_shortened(rows, heading, first_under))
    return tables


def _steps_of(cls: type[Settings]) -> str:
    """A paragraph that says which steps read each section, if any section names its steps."""
    keys: dict[tuple[str, ...], list[str]] = {}
    for key, steps in affected_steps(cls).items():
        keys.setdefault(steps, []).append(f"`{key}`")
    groups = (f"{', '.join(names)} ({', '.join(steps)})" for steps, names in keys.items())
    return f"Steps: {'; '.join(groups)}.\n\n" if keys else ""


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading.removeprefix('Family ').removeprefix('Format ')}](#{anchor})"


def _shortened(rows: list[Row], heading: str, first_under: dict[tuple[Row, ...], str]) -> list[Row]:
    """Replace each section that an earlier table lists in full by a link to that table."""
    sections: dict[str, list[Row]] = {}
    for row in rows:
        sections.setdefault(row[0].partition(".")[0], []).append(row)
    short: list[Row] = []
    for key, section in sections.items():
        first = first_under.setdefault(tuple(section), heading)
        is_repeated = first != heading and len(section) > 1
        short += [(key, "", f"As for {_link(first)}.")] if is_repeated else section
    return short


def _rows(cls: type[Settings], defaults: Any = None, prefix: str = "") -> Iterator[Row]:
    for key, field in cls.model_fields.items():
        default = getattr(defaults, key) if isinstance(defaults, cls) else field.default
        if new := NewDefault.of(field):
            default = new.value
        meaning = " ".join(description_of(cls, key).split())
        kinds = list(_alternatives(field.annotation))
        if choices := [f"`{c}`" for _, k in kinds if get_origin(k) is Literal for c in get_args(k)]:
            meaning += f" One of {', '.join(choices)}." * (len(choices) > 1)
        if isinstance(default, Resources):
            yield prefix + key, "", f"The step's {_link('Resources').lower()}."
        elif not isinstance(default, Settings):
            shown = json.dumps(to_jsonable_python(default, fallback=str), ensure_ascii=False)
            input_types = [getattr(each, "json_schema_input_type", None) for each in field.metadata]
            if str in input_types and default is not None:  # A duration or a size has a unit.
                shown = f"{default:g}{'s' if field.annotation is float else 'M'}"
            yield prefix + key, "required" if field.is_required() else f"`{shown}`", meaning.strip()
        for place, kind in kinds:
            has_own_table = kind in (File, Resources, *FORMATS.values())
            if isinstance(kind, type) and issubclass(kind, Settings) and not has_own_table:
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


def _table(rows: Iterable[Row]) -> str:
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, default, meaning in dict.fromkeys(rows):
        cells = (cell.replace("|", "\\|") for cell in (f"`{key}`", default, meaning))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
