"""What releases up to 0.2.0 could get wrong in reading corpora."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    MOST_ITEMS,
    Check,
    first_items,
    section,
)
from seqmill.files.atomic import read_json_object
from seqmill.files.kinds import PARQUET_MAGIC
from seqmill.files.lines import read_blocks
from seqmill.files.records import read_values
from seqmill.files.streams import list_files, open_binary
from seqmill.names import SUMMARY_NAME, meant_by

MOST_FILES = 4
TAIL_BYTES = 4096

_DEFAULT_COLUMNS: dict[str, dict[str, Any]] = {
    "parallel-table": {"source_column": "source", "target_column": "target"},
    "tsv": {"source_column": 1, "target_column": 2},
    "labelled-sentences": {"text_column": "text", "label_column": "label"},
    "conversations": {},
    "audio-table": {},
}
_FAULT_OF_WARNING = {
    "a side holds only numbers": "it could take ids for a side",
    "a target is a list of single words": "it could take a sentence's words for references",
}
_FORBIDDEN_REFERENCE = re.compile(
    r"&#(x0*(1?[0-9a-f]|d[89a-f]..)|0*([12]?\d|3[01]|5[5-7]\d{3}));", re.I
)
_SKIPPED_DUMP = re.compile(r"a file is skipped: .*/(RC_[\d-]+|\w+_comments)[.\w]* holds")
_PHRASE = re.compile(r"^[^\s#;]+ +[^\s\d][^\t\n]*\t *\S", re.MULTILINE)
_RULE = re.compile(r"[-=:+ \t,;|]*[-=][-=:+ \t,;|]*")
_NUMBER = re.compile(r"[-+\d.,e ]*")
_PLAIN_WORD = re.compile(r"[^\W\u2e80-\u9fff\uf900-\U0010ffff]*")


def _of_parsing(folder: JobFolder, spec: JobSpec) -> str | None:
    parts = spec.settings["parts"]
    formats = {part["format"] for part in parts}
    if "labelled-sentences" in formats and _may_be_respaced(folder):
        return "it did not keep each text as it was written"
    if formats.isdisjoint({*_DEFAULT_COLUMNS, "wmt-sgml", "reddit"}):
        return None
    if folder.out.is_dir() and (fault := _of_summary(folder, parts)):
        return fault
    for part in parts:
        name = part["format"]
        settings = _DEFAULT_COLUMNS.get(name, {}) | part["settings"]
        is_judged_by_files = name in _DEFAULT_COLUMNS or name == "wmt-sgml"
        for path in _files(folder, spec, settings) if is_judged_by_files else ():
            if name in _DEFAULT_COLUMNS and (fault := _of_table(path, settings)):
                return fault
            if name == "wmt-sgml" and _FORBIDDEN_REFERENCE.search(_head(path, settings)):
                return "it joined the words around a reference to a control character"
    return None


def _may_be_respaced(parsed: JobFolder) -> bool:
    """Words without punctuation or Chinese tell how their text was written."""
    if not parsed.out.is_dir():
        return True
    items = first_items(parsed)
    words = (word for item in items for word in item[0])
    if len(items) < MOST_ITEMS and all(map(_PLAIN_WORD.fullmatch, words)):
        return any(str(item[2][-1]).startswith("#") for item in items)  # A spreadsheet's error.
    # A training that decodes dev depends on the parsed bytes, so other bytes would repeat it.
    trained = _families_that_read(parsed, "train", "parsed.dev")
    return not trained or "huggingface-classes" in _families_that_read(parsed, "encode", "parsed")


def _families_that_read(parsed: JobFolder, step: str, role: str) -> set[str]:
    specs = filter(None, map(JobFolder.last_spec, JobFolder.all_in(parsed.results, step)))
    return {spec.settings["family"] for spec in specs if spec.inputs.get(role) == parsed.address}


def _of_summary(folder: JobFolder, parts: list[dict[str, Any]]) -> str | None:
    summary = read_json_object(folder.out / "summary.json")
    for start, fault in _FAULT_OF_WARNING.items():
        if any(warning.startswith(start) for warning in summary.get("warnings", ())):
            return fault
    for part, account in zip(parts, summary["parts"], strict=True):
        if part["format"] == "conversations" and account["read"] == 1:
            return "it could read a column of conversations as one conversation"
    if "file without comments" in summary["skipped"]:
        log = folder.origin_log if folder.origin_log.exists() else folder.log
        if _SKIPPED_DUMP.search(log.read_text("utf-8")):
            return "it skipped a dump that it could not read"
    return None


def _files(folder: JobFolder, spec: JobSpec, settings: Any) -> Iterator[Path]:
    """The first few of each raw file, folder or pattern in these settings that is still there."""
    if isinstance(settings, dict) and (role := settings.get("$file")):
        if role in spec.files:
            path = Path(spec.files[role]["path"])
        else:
            output = section(spec.settings, "outputs").get(role) or ""
            path = folder.sibling(spec.inputs[f"file:{role}"]).out / output
        yield from list_files(path)[:MOST_FILES] if path.exists() or "*" in str(path) else ()
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _files(folder, spec, value)


def _head(path: Path, settings: dict[str, Any]) -> str:
    return next(read_blocks(path, settings.get("encoding")))


def _of_table(path: Path, settings: dict[str, Any]) -> str | None:
    given = [value for key, value in settings.items() if key.endswith(("_column", "_columns"))]
    columns = [c for each in given for c in (each if isinstance(each, list) else [each]) if c]
    names = [column for column in columns if isinstance(column, str)]
    with open_binary(path) as stream:
        is_parquet = stream.peek().startswith(PARQUET_MAGIC)
    head = "" if is_parquet else _head(path, settings)
    if is_parquet or re.match(r'\s*(\[\s*)?\{\s*"', head):
        plain = [name for name in names if "." not in name]
        if plain and _is_nested(plain, _fields(path, is_parquet, settings.get("encoding"))):
            return "it could take a nested field for a missing column"
        return None
    lines = [line for line in head.split("\n", 50)[:50] if line.strip()]
    if lines and columns and not names and _has_title(lines, settings):
        return "it could take a title or a header for an item"
    if any(map(_RULE.fullmatch, map(str.strip, lines[1:2]))):
        return "it could take the rule under a header for an item"
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        tail = file.read().decode(errors="replace")
    # The head is all of a small file, whatever its compression and encoding.
    if _ends_in_total(tail) or _ends_in_total(head[-TAIL_BYTES:]):
        return "it could take a row of totals for an item"
    return None


def _fields(path: Path, is_parquet: bool, encoding: str | None) -> dict[str, list[str]]:
    """The table's columns, each with the names of the fields within it."""
    if is_parquet:
        import pyarrow as pa
        import pyarrow.parquet as pq

        return {
            field.name: [inner.name for inner in field.type]
            if pa.types.is_struct(field.type)
            else []
            for field in pq.read_schema(path)
        }
    first = dict(next(read_values(path, encoding, "")).plain)
    return {key: list(value) if isinstance(value, dict) else [] for key, value in first.items()}


def _is_nested(names: list[str], fields: dict[str, list[str]]) -> bool:
    missing = [name for name in names if not meant_by(name, fields)]
    if not missing or "translation" in fields:
        return False
    holds_all = (all(meant_by(name, inner) for name in names) for inner in fields.values())
    return not (len(missing) == len(names) > 1 and any(holds_all))


def _has_title(lines: list[str], settings: dict[str, Any]) -> bool:
    """Whether the first row stands alone, or is a header that 0.2.0 missed or misapplied."""
    if settings.get("header") is False:
        return False
    delimiter = settings.get("delimiter") or "\t"
    first, *others = ([c.strip('" \r').lower() for c in line.split(delimiter)] for line in lines)
    if not any(first[1:]):
        return any(any(cells[1:]) for cells in others)
    if isinstance(number := settings.get("label_column"), int):
        usual = ("label", "class", "rating", "sentiment")
        return "header" not in settings and any(name in usual for name in first[:number])
    is_default = (settings.get("source_column"), settings.get("target_column")) == (1, 2)
    return is_default and first[1] in ("source", "src") and "header" not in settings


def _ends_in_total(text: str) -> bool:
    rows = [line for line in text.splitlines() if line.strip(' \t,;|"')]
    cells = [cell.strip('" ') for cell in re.split("[\t,;|]", rows[-1])] if rows else []
    name, *numbers = list(filter(None, cells)) or [""]
    return bool(numbers and SUMMARY_NAME.fullmatch(name) and all(map(_NUMBER.fullmatch, numbers)))


def _of_lexicon(folder: JobFolder, spec: JobSpec) -> str | None:
    units = section(section(spec.settings, "settings"), "units")
    lexicons = _files(folder, spec, units.get("lexicon"))
    if any(_PHRASE.search(_head(path, units)) for path in lexicons):
        return "it took the further words of a lexicon's phrase for phones"
    return None


def _of_labels(folder: JobFolder, spec: JobSpec) -> str | None:
    if "asset:classes" not in spec.inputs:
        return None
    classes = folder.sibling(spec.inputs["asset:classes"]).out / "classes.json"
    names = read_json_object(classes)["names"]
    if all(map(_NUMBER.fullmatch, names)):  # Numbers have always had one form.
        return None
    labels = {
        label for item in first_items(folder.sibling(spec.inputs["parsed"])) for label in item[2]
    }
    if any(meant_by(label, names) for label in labels - {None, *names}):
        return "it did not know a class whose label is written in another form"
    return None


CHECKS: dict[str, Check] = {
    "parse": _of_parsing,
    "prepare": _of_lexicon,
    "encode": _of_labels,
    "score": _of_labels,
}
