"""The record of a finished job. It is stored twice, each time with a checksum."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from seqmill.engine.store.job import STORE_FORMAT, hash_of
from seqmill.errors import check_format
from seqmill.files.atomic import read_json_object, write_json

RECORD_FILES = ("record.json", "record.copy.json")
CORRECTIONS = 2
"""Raise it with each release that adds to `old_formats/corrections/`."""


@dataclass(frozen=True)
class Record:
    """What a finished job read and wrote. It outlives a purged `out/`."""

    digest: str
    """The digest of all of `out/`."""
    read: dict[str, str]
    """The digest of each input, by its address."""
    wrote: dict[str, dict[str, Any]]
    """The size and sha256 of each file in `out/`."""
    code: dict[str, str]
    """The fingerprint of each module that took part."""
    attempt: str
    forced_by: str | None
    seconds: float
    release: str = "0.1.0"
    """The seqmill that computed the result. Records of format 1 do not say."""
    origin: str | None = None
    """If the result was reused, the address of the job that computed it."""
    key: str | None = None
    """The content key under which other jobs may reuse the result (see `index.py`)."""
    corrections: int = 0
    """`CORRECTIONS` as it was when the result was computed."""
    opened: dict[str, str] = field(default_factory=dict)
    """The fingerprints of further files that the user's code opened (see `opened.py`)."""
    format: int = STORE_FORMAT

    def has_checksum(self, sha256: str | None) -> bool:
        return sha256 is None or any(file["sha256"] == sha256 for file in self.wrote.values())


def read_record(folder: Path) -> Record | None:
    """Read the first intact copy of the record, or return None if neither is intact."""
    newer, old = None, None
    for name in RECORD_FILES:
        stored = read_json_object(folder / name)
        found = stored.get("format")
        if isinstance(found, int) and found > STORE_FORMAT:
            # This may also be a damaged digit, so try the other copy before refusing.
            newer = found
        elif stored and (record := _checked(stored)):
            # Format 1 has no checksum, so prefer a newer copy if there is one.
            if record.format == 1:
                old = record
            elif old is None or old.digest == record.digest:
                return record
    if newer and not old:
        check_format(newer, STORE_FORMAT, folder)
    return old


def _checked(stored: dict[str, Any]) -> Record | None:
    checksum = stored.pop("checksum", None)
    try:
        record = msgspec.convert(stored, Record)
        if checksum is None:  # In format 1, only the list of files can be checked.
            is_whole = stored.get("format") == 1 and record.digest == hash_of(record.wrote)
            return record if is_whole and "key" not in stored else None
        # msgspec is many times faster, and writes the same JSON unless there is unusual text.
        with suppress(UnicodeError):
            quick = msgspec.json.encode(stored, order="sorted")
            if checksum == hashlib.sha256(quick).hexdigest()[:16]:
                return record
        return record if checksum == hash_of(stored) else None
    except (msgspec.ValidationError, ValueError):
        return None


def write_record(folder: Path, record: Record, *, copy_only: bool = False) -> None:
    stored = asdict(record) | {"format": STORE_FORMAT}
    for name in RECORD_FILES[copy_only:]:
        write_json(folder / name, stored | {"checksum": hash_of(stored)}, durable=True)


def delete_record(folder: Path) -> None:
    for name in RECORD_FILES:
        (folder / name).unlink(missing_ok=True)
