"""Files of hypotheses and references, paired by line or by id."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import zip_longest
from pathlib import Path

from seqmill.corpora.speech.tables import Row, read_table
from seqmill.errors import UserError
from seqmill.files.lines import read_lines

_TRN_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)(?: -?\d+)?\)\s*")  # Sphinx adds a score.
_SENTENCE_MARK = re.compile(r"</?s>")
_LEADING_ID = re.compile(r"[A-Za-z_-]\S*\d\S*|\d\S*[A-Za-z_-]\S*|\d+")
_PLACES_OF_IDS = (("kaldi", "starts", 0, _LEADING_ID), ("trn", "ends", -1, re.compile(r"\(\S+\)")))


class Layout(StrEnum):
    LINES = "lines"
    KALDI = "kaldi"
    TRN = "trn"
    CTM = "ctm"


class Mode(StrEnum):
    """What a reference without a hypothesis is, as in Kaldi: an error, skipped, or all deleted."""

    STRICT = "strict"
    PRESENT = "present"
    ALL = "all"


@dataclass
class Transcripts:
    ids: list[str]
    hypotheses: list[str]
    references: list[str]
    missing: int = 0


def guess_layout(hypotheses: Path, references: Path, encoding: str | None) -> Layout:
    suffixes = {suffix.lower() for path in (hypotheses, references) for suffix in path.suffixes}
    if suffixes & {".ctm", ".stm"}:
        return Layout.CTM
    if suffixes & {".trn", ".transcription"}:
        return Layout.TRN
    # Scored as lines, each id would count as a correct word.
    lines = [words for line in read_lines(references, encoding) if (words := line.split())]
    for layout, where, index, pattern in _PLACES_OF_IDS:
        ids = [words[index] for words in lines]
        if ids and len(set(ids)) == len(ids) and all(map(pattern.fullmatch, ids)):
            raise UserError(
                f"each line of {references} {where} with something like an id, such as `{ids[0]}`. "
                f"Add `--format {layout}` if those are ids, and `--format lines` if they are words."
            )
    return Layout.LINES


def read_transcripts(
    hypotheses: Path, references: Path, layout: Layout, mode: Mode, encoding: str | None
) -> Transcripts:
    if layout == Layout.LINES:
        return _by_line(hypotheses, references, encoding)
    read = read_table if layout == Layout.KALDI else _read_trn
    heard, said = read(hypotheses, encoding), read(references, encoding)
    missing = [name for name in said if name not in heard]
    if mode == Mode.STRICT and missing:
        raise UserError(
            f"{said[missing[0]].place}: {hypotheses} has no `{missing[0]}` ({len(missing):,} "
            "missing in all). `--mode all` scores those as empty, and `--mode present` skips them."
        )
    if mode == Mode.STRICT and (extra := [name for name in heard if name not in said]):
        raise UserError(
            f"{heard[extra[0]].place}: {references} has no `{extra[0]}`. Name the references of "
            "the same split, or skip such lines with `--mode present`."
        )
    ids = [name for name in said if name in heard or mode == Mode.ALL]
    found = [heard[name].value if name in heard else "" for name in ids]
    return Transcripts(ids, found, [said[name].value for name in ids], len(missing))


def _by_line(hypotheses: Path, references: Path, encoding: str | None) -> Transcripts:
    sides = [
        [line.strip() for line in read_lines(path, encoding, keep_blank_end=True)]
        for path in (hypotheses, references)
    ]
    pairs = list(zip_longest(*sides))
    while pairs and not any(pairs[-1]):
        pairs.pop()
    if not pairs or None in pairs[-1]:
        raise UserError(
            f"{hypotheses} has {len(sides[0]):,} line(s) and {references} has {len(sides[1]):,}. "
            "Each reference needs its hypothesis on the same line, if only an empty one."
        )
    ids = [f"line {number}" for number in range(1, len(pairs) + 1)]
    return Transcripts(ids, sides[0][: len(pairs)], sides[1][: len(pairs)])


def _read_trn(path: Path, encoding: str | None) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            place, found = f"{path}, line {number}", _TRN_LINE.fullmatch(line)
            if not found or found["id"] in rows:
                raise UserError(
                    f"{place}: found `{line[:80]}`. Each line must end with an id of its own, as "
                    "in `hello there (utt1)`."
                )
            rows[found["id"]] = Row(place, _SENTENCE_MARK.sub(" ", found["text"]).strip())
    return rows
