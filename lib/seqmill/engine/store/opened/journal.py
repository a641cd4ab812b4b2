"""`work/opened.jsonl`, where a running job notes what it opens (see `opened.py`).

Each line is written at once, so the list is right after a kill, and with several processes.
"""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from seqmill.engine.store.opened.files import LIST, READ, fingerprint_of_names

JOURNAL_FILE = "opened.jsonl"
WROTE = "wrote"
"""The job itself made or changed this file, so it is no input."""
NAMED = "named"
"""The user's code or settings name this file. A library may read it without Python knowing."""
TEXT = "text"
"""The user's code holds this file name or pattern."""


def append_opened(work: Path, kind: str, place: str, found: Any = None) -> None:
    """`found` is the fingerprint. For `LIST`, the names and whether modules are among them."""
    with (work / JOURNAL_FILE).open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps([kind, place, found]))


def copy_journal(source: Path, work: Path) -> None:
    """Add another folder's entries, for a job that takes over the work that was done there."""
    with suppress(FileNotFoundError):
        entries = (source / JOURNAL_FILE).read_bytes()
        with (work / JOURNAL_FILE).open("ab") as file:
            file.write(entries)


def read_journal(work: Path) -> dict[str, dict[str, Any]]:
    """What was first found at each place, by kind."""
    entries: dict[str, dict[str, Any]] = defaultdict(dict)
    with suppress(FileNotFoundError), (work / JOURNAL_FILE).open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # A kill has cut the line short.
                kind, place, found = json.loads(line)
                entries[kind].setdefault(place, found)
    return entries


def read_opened(work: Path) -> dict[str, str]:
    """The fingerprint of each thing that the job has depended on so far, by its key."""
    entries = read_journal(work)
    written, listings = set(map(PurePath, entries.pop(WROTE, ()))), entries.pop(LIST, {})
    texts = [PurePath(text).name for text in entries.pop(TEXT, ())]
    changed = {*written, *(folder for path in written for folder in path.parents)}
    entries[READ] = entries.pop(NAMED, {}) | entries[READ]
    opened = {
        f"{kind}:{place}": found
        for kind, places in entries.items()
        for place, found in places.items()
        if PurePath(place) not in changed and written.isdisjoint(PurePath(place).parents)
    }
    read = [PurePath(place) for place in entries[READ] if f"{READ}:{place}" in opened]
    found_by_listing = [path for path in read if path.name not in texts]
    patterns = {PurePath(text).suffix for text in texts if "*" in text}
    for place, (names, holds_modules) in listings.items():
        folder, suffixes = PurePath(place), {""}
        # Python lists every folder that it imports from. There, only the kinds of file that the
        # job seems to search for count, or else any new note in the project would run it again.
        if holds_modules:
            suffixes = {path.suffix for path in found_by_listing if path.parent == folder}
            suffixes = (suffixes | patterns) - {"", ".py"}
        made = [path.name for path in changed if path.parent == folder != path]
        for suffix in suffixes if written.isdisjoint([folder, *folder.parents]) else ():
            opened[f"{LIST}:{folder / f'*{suffix}'}"] = fingerprint_of_names(names, suffix, made)
    return opened
