"""Files of hypotheses and references, paired by line or by id."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seqmill.data.corpora.speech.tables import Row, read_table
from seqmill.errors import UserError
from seqmill.files.kinds import refuse_other_format
from seqmill.files.lines import read_blocks, read_lines
from seqmill.wording import counted

_TRN_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)(?: -?\d+)?\)\s*")  # Sphinx adds a score.
_TRN_COMMENT = (";;", "**")
# sclite takes what follows `;` for a word's tag. Without spaces, that would be the whole sentence.
_NO_WORD = re.compile(r"</?s>|(?<=[^\s\\]);[!-~]*(?!\S)")
_LEADING_ID = re.compile(r"[A-Za-z_-]\S*\d\S*|\d\S*[A-Za-z_-]\S*|\d+")
_PLACES_OF_IDS = (("kaldi", "starts", 0, _LEADING_ID), ("trn", "ends", -1, re.compile(r"\(\S+\)")))


Layout = Literal["lines", "kaldi", "trn", "ctm"]
Mode = Literal["strict", "present", "all"]
"""What a reference without a hypothesis is, as in Kaldi: an error, skipped, or all deleted."""


@dataclass
class Transcripts:
    ids: list[str]
    hypotheses: list[str]
    references: list[str]
    missing: int = 0
    more_references: list[tuple[str, ...]] | None = None

    @property
    def sides(self) -> tuple[list[str], list[str]]:
        return self.hypotheses, self.references


def kaldi_line(name: str, text: str) -> str:
    """A line of Kaldi's `text`, whose id ends at the first space."""
    return f"{'_'.join(name.split())} {text}".rstrip() + "\n"


def outputs_in_order(path: Path, ids: Sequence[str | None], split: str) -> list[str]:
    """Another system's output for each item of a split. The file has a line for each: in order,
    or in any order behind the item's id. Items that have no id, such as pairs, give None."""
    lines = [line.strip() for line in read_lines(path, keep_blank_end=True)]
    while len(lines) > len(ids) and not lines[-1]:
        lines.pop()
    names = ["_".join(name.split()) for name in ids if name is not None]
    leading = Counter(line.split(maxsplit=1)[0] for line in lines if line)
    known = leading.keys() & set(names)
    # Where ids are numbers, so may the first words be, by chance.
    has_ids = len(known) == len(ids) or (
        2 * sum(leading[name] for name in known) > leading.total()
        and not all(map(str.isdecimal, known))
        and (len(known) > len(leading) / 2)
    )
    if known and has_ids:
        rows = read_table(path)
        check_has_every_id(path, rows, names, split)
        if len(rows) == len(ids):
            return [rows[name].value for name in names]
    if len(lines) != len(ids):
        raise UserError(
            f"{path} has {counted(len(lines), 'line')}, but the split `{split}` has "
            f"{counted(len(ids), 'item')}. It must be the output for that split, with one line for "
            "each."
        )
    return lines


def check_has_every_id(path: Path, found: Container[str], ids: list[str], split: str) -> None:
    if missing := [name for name in ids if name not in found]:
        raise UserError(
            f"{path} starts its lines with ids, but lacks {len(missing):,} of the split "
            f"`{split}`, such as `{missing[0]}`. Give each a line, if only with its id."
        )


def guess_layout(hypotheses: Path, references: Path, encoding: str | None) -> Layout:
    suffixes = {suffix.lower() for path in (hypotheses, references) for suffix in path.suffixes}
    if suffixes & {".ctm", ".stm"}:
        return "ctm"
    if suffixes & {".trn", ".transcription"}:
        return "trn"
    # Scored as lines, each id would count as a correct word.
    lines = [words for line in read_lines(references, encoding) if (words := line.split())]
    for layout, where, index, pattern in _PLACES_OF_IDS:
        ids = [words[index] for words in lines]
        if ids and len(set(ids)) == len(ids) and all(map(pattern.fullmatch, ids)):
            raise UserError(
                f"each line of {references} {where} with something like an id, such as `{ids[0]}`. "
                f"Add `--format {layout}` if those are ids, and `--format lines` if they are words."
            )
    return "lines"


def read_transcripts(
    hypotheses: Path, every_reference: list[Path], layout: Layout, mode: Mode, encoding: str | None
) -> Transcripts:
    """Only plain lines may have several files of references."""
    if layout == "lines":
        outputs, first, *others = _read_by_line([hypotheses, *every_reference], encoding)
        ids = [f"line {number}" for number in range(1, len(first) + 1)]
        return Transcripts(ids, outputs, first, 0, list(zip(*others, strict=True)) or None)
    [references] = every_reference
    read = read_table if layout == "kaldi" else _read_trn
    with_ids = hypotheses.with_suffix(".text")
    if layout == "kaldi" and hypotheses.suffix == ".hyp" and _only_adds_ids(with_ids, hypotheses):
        hypotheses = with_ids
    heard, said = read(hypotheses, encoding), read(references, encoding)
    missing = [name for name in said if name not in heard]
    if mode == "strict" and missing:
        raise UserError(
            f"{said[missing[0]].place}: {hypotheses} has no `{missing[0]}` ({len(missing):,} "
            "missing in all). `--mode all` scores those as empty, and `--mode present` skips them."
        )
    if mode == "strict" and (extra := [name for name in heard if name not in said]):
        raise UserError(
            f"{heard[extra[0]].place}: {references} has no `{extra[0]}`. Name the references of "
            "the same split, or skip such lines with `--mode present`."
        )
    if not heard.keys() & said.keys() and (heard or mode != "all"):
        raise UserError(
            f"{hypotheses} and {references} have no id in common. Check that both are of one "
            "split, and that both have ids."
        )
    ids = [name for name in said if name in heard or mode == "all"]
    found = [heard[name].value if name in heard else "" for name in ids]
    return Transcripts(ids, found, [said[name].value for name in ids], len(missing))


def _only_adds_ids(with_ids: Path, plain: Path) -> bool:
    """Whether one file is the other with ids, as an experiment's `test.text` and `test.hyp` are."""
    if not with_ids.is_file():
        return False
    ours, theirs = (read_lines(path, keep_blank_end=True) for path in (with_ids, plain))
    return [line.split()[1:] for line in ours] == [line.split() for line in theirs]


def _read_by_line(paths: Sequence[Path], encoding: str | None) -> list[list[str]]:
    """The lines of the hypotheses and of each file of references, which must be equally many."""
    for path in paths:
        refuse_other_format(path, next(read_blocks(path, encoding), ""))
    sides = [
        [line.lstrip("\ufeff").strip() for line in read_lines(path, encoding, keep_blank_end=True)]
        for path in paths
    ]
    count = max(map(len, sides))
    while count and not any(side[count - 1] for side in sides if len(side) >= count):
        count -= 1
    if min(map(len, sides)) < max(count, 1):
        others = zip(paths[1:], sides[1:], strict=True)
        raise UserError(
            f"{paths[0]} has {counted(len(sides[0]), 'line')} and "
            f"{' and '.join(f'{path} has {len(side):,}' for path, side in others)}. "
            "Each reference needs its hypothesis on the same line, if only an empty one."
        )
    return [side[:count] for side in sides]


def _read_trn(path: Path, encoding: str | None) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.lstrip("\ufeff")
        if line.strip() and not line.startswith(_TRN_COMMENT):
            place, found = f"{path}, line {number}", _TRN_LINE.fullmatch(line)
            if not found or found["id"] in rows:
                raise UserError(
                    f"{place}: found `{line[:80]}`. Each line must end with an id of its own, as "
                    "in `hello there (utt1)`."
                )
            rows[found["id"]] = Row(place, _NO_WORD.sub(" ", found["text"]).strip())
    return rows
