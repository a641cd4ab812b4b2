"""Reading enough of a stored result to tell whether a fault may have affected it."""

import json
import os
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec

Check = Callable[[JobFolder, JobSpec], str | None]
"""Says what may be wrong with a job's result, as in "it let utterances share an id"."""

SOUND_FILE = "sound.bin"
MOST_ITEMS = 5000
"""Planning runs the checks at every start, so they read only this much."""


def section(sections: dict[str, Any], key: str) -> dict[str, Any]:
    return sections[key] if isinstance(sections.get(key), dict) else {}


def sections_of(spec: JobSpec) -> dict[str, Any]:
    """Those of a family's job, or of a preparation."""
    return spec.settings.get("sections") or spec.settings.get("settings") or {}


def texts_read(folder: JobFolder, spec: JobSpec) -> str:
    """The first targets or transcripts of the job's split, or the model's outputs if it is
    purged."""
    parsed = folder.sibling(spec.inputs.get("parsed") or spec.inputs["parsed.train"])
    if not parsed.out.is_dir() and "decoded" in spec.inputs:
        return "".join(first_lines(folder.sibling(spec.inputs["decoded"]).out / "hyp"))
    return "\n".join(item[1] or "" for item in first_items(parsed))


@lru_cache(maxsize=8)  # The variants of a sweep share their splits.
def first_items(parsed: JobFolder) -> list[list[Any]]:
    return list(map(json.loads, first_lines(parsed.out / "items.jsonl")))


@lru_cache(maxsize=8)
def first_sounds(parsed: JobFolder, most_bytes: int) -> list[bytes]:
    """The start of the audio file of each of the `first_items`."""
    with (parsed.out / SOUND_FILE).open("rb") as file:
        places = (item[8] for item in first_items(parsed))
        return [os.pread(file.fileno(), min(size, most_bytes), at) for _, at, size in places]


def first_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        return [line.decode() for line in islice(file, MOST_ITEMS)]
