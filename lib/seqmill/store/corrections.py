"""Finds the results of release 0.1.0 that may be wrong because of bugs that have since been fixed.

Raising a step's version would give all its jobs new addresses, whether or not their data triggers
the bug. So for a bug that depends on the data, the address stays, and each old result is inspected.
One that may be wrong is recomputed, and if it comes out the same, nothing downstream reruns. If its
raw data is missing, it cannot be recomputed, and the models that were trained on it stay valid.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object
from seqmill.store.folder import SCORES_FILE, JobFolder
from seqmill.store.job import JobSpec
from seqmill.store.listings import Listing
from seqmill.store.record import CORRECTIONS, Record

# Planning runs these checks at every start, so they read only this much.
MOST_ITEMS, HEADER_BYTES = 5000, 512

# Chinese, Japanese and Korean, and Thai, Lao, Tibetan, Myanmar and Khmer.
_ASIAN_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")

# The bugs in these formats cannot be detected from the parsed items.
_FAULT_OF_FORMAT = {
    "tsv": "it could misread headers and late quotation marks",
    "labelled-sentences": "it could misread headers and late quotation marks",
    "tmx": "it joined the words on either side of a line break tag",
    "conversations": "it read tool calls as turns of the conversation",
}


def suspected_fault(folder: JobFolder, record: Record) -> str | None:
    """The reason why this result must be recomputed, or None.

    A suspect result whose raw data is gone is kept. A suspect score is always recomputed.
    """
    fault = possible_fault(folder, record)
    return fault if fault and (folder.step == "score" or _can_run_again(folder)) else None


def _can_run_again(folder: JobFolder) -> bool:
    """Whether all that the job last read is still there, or can be made again."""
    if (spec := folder.last_spec()) is None:
        return False
    inputs = map(folder.sibling, spec.inputs.values())
    return all(map(_is_in_place, spec.files.values())) and all(
        earlier.out.is_dir() or _can_run_again(earlier) for earlier in inputs
    )


def _is_in_place(file: dict[str, Any]) -> bool:
    if listing := file.get("listing"):
        try:
            Listing(**listing).survey()  # The list may have stayed while its audio has gone.
        except (UserError, OSError):
            return False
        return True
    return Path(file["path"]).exists()


def possible_fault(folder: JobFolder, record: Record) -> str | None:
    """What an earlier release may have got wrong in this result, if anything."""
    if record.corrections >= CORRECTIONS or folder.step not in _CHECKS:
        return None
    return _possible_fault(folder, record.attempt)


@lru_cache(maxsize=4096)
def _possible_fault(folder: JobFolder, attempt: str) -> str | None:
    spec = folder.last_spec()
    try:
        return _CHECKS[folder.step](folder, spec) if spec else None
    except (OSError, ValueError, LookupError, TypeError):
        # The result is purged or damaged, and is rebuilt anyway.
        return None


def _of_parsing(folder: JobFolder, spec: JobSpec) -> str | None:
    sound = folder.out / "sound.bin"
    formats = [part["format"] for part in spec.settings["parts"]]
    if faults := [_FAULT_OF_FORMAT[name] for name in formats if name in _FAULT_OF_FORMAT]:
        return faults[0]
    if not sound.exists() or formats in (["librispeech"], ["feature-arrays"]):
        return None
    if len(items := _first_items(folder)) == MOST_ITEMS:
        return "it did not check the ids and lengths of utterances"
    if len({item[0] for item in items}) < len(items):
        return "it let utterances share an id"
    with sound.open("rb", buffering=0) as file:
        for _, offset, size in (item[8] for item in items):
            file.seek(offset)
            if _may_misstate_length(file.read(min(size, HEADER_BYTES)), size):
                return "it trusted the length in an audio file's header"
    return None


def _may_misstate_length(header: bytes, size: int) -> bool:
    """Whether the header may give a wrong length: in any MP3, and in a WAV file that goes on well
    past the stated end of its samples."""
    if header.startswith(b"RIFF") and (start := header.find(b"data")) >= 0:
        stated = int.from_bytes(header[start + 4 : start + 8], "little")
        return size - (start + 8 + stated) > HEADER_BYTES
    return header.startswith((b"ID3", b"\xff"))


def _of_normalized_text(folder: JobFolder, spec: JobSpec) -> str | None:
    sections = spec.settings.get("sections") or spec.settings.get("settings") or {}
    text, score, units = (_section(sections, key) for key in ("text", "score", "units"))
    if text.get("strip_punctuation") and units.get("lexicon"):
        return "it merged the lexicon's abbreviations with words"
    if "lower" in (text.get("case"), score.get("case")) and "İ" in _texts_read(folder, spec):
        return "it lowered `İ` to two characters"
    return None


def _of_scoring(folder: JobFolder, spec: JobSpec) -> str | None:
    scores = read_json_object(folder.out / SCORES_FILE)
    if "root_accuracy" in scores:
        header, *rows = (folder.out / "confusions.tsv").read_text("utf-8").splitlines()
        if {row.split("\t")[1] for row in rows} - set(header.split("\t")[2:]):
            return "it could score a label that the model has no class for as correct"
    if "bleu" in scores or "wer" in scores:
        text = _texts_read(folder, spec)
        if not text.strip():
            return "it scored against empty references"
        if len(_ASIAN_SCRIPT.findall(text)) > len(text.split()) / 4:
            return "it split words at spaces, even in languages that are written without them"
    return _of_normalized_text(folder, spec)


def _section(sections: dict[str, Any], key: str) -> dict[str, Any]:
    return sections[key] if isinstance(sections.get(key), dict) else {}


def _texts_read(folder: JobFolder, spec: JobSpec) -> str:
    """The first targets or transcripts of the job's split, or the model's outputs if it is
    purged."""
    parsed = folder.sibling(spec.inputs.get("parsed") or spec.inputs["parsed.train"])
    if not parsed.out.is_dir() and "decoded" in spec.inputs:
        return "".join(_first_lines(folder.sibling(spec.inputs["decoded"]).out / "hyp"))
    return "\n".join(item[1] or "" for item in _first_items(parsed))


@lru_cache(maxsize=8)  # The variants of a sweep share their splits.
def _first_items(parsed: JobFolder) -> list[list[Any]]:
    return list(map(json.loads, _first_lines(parsed.out / "items.jsonl")))


def _first_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        return [line.decode() for line in islice(file, MOST_ITEMS)]


_CHECKS: dict[str, Callable[[JobFolder, JobSpec], str | None]] = {
    "parse": _of_parsing,
    "prepare": _of_normalized_text,
    "encode": _of_normalized_text,
    "score": _of_scoring,
}
