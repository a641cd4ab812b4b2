"""What releases up to 0.2.0 could get wrong in reading audio."""

import re
import struct
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    SOUND_FILE,
    Check,
    first_items,
    first_sounds,
)
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object
from seqmill.files.streams import list_files

HEADER_BYTES = 256

_FAULT_OF_WARNING = {
    "is cut to it": "it cut audio to a listed duration",
    "name one recording": "it gave each row of a table the whole recording",
}
_WAV_FORMAT = re.compile(rb"RIFF.*?fmt .{4}(.{16})", re.DOTALL)
_MP3_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..", re.DOTALL)
_MONO_OGG = re.compile(rb"(OpusHead\x01|\x01vorbis\0{4})\x01")


def _of_parsing(folder: JobFolder, spec: JobSpec) -> str | None:
    if not (folder.out / SOUND_FILE).exists():
        return None
    for warning in read_json_object(folder.out / "summary.json").get("warnings", ()):
        if faults := [fault for words, fault in _FAULT_OF_WARNING.items() if words in warning]:
            return faults[0]
    for index, part in enumerate(spec.settings["parts"]):
        if part["format"] == "audio-table" and _is_hashed_unread(spec.files.get(f"{index}.file")):
            return "it ignored a table's columns of times and channels"
    headers = first_sounds(folder, HEADER_BYTES)
    for item, header in zip(first_items(folder), headers, strict=True):
        if not item[3] and _may_hide_samples(header):
            return "it believed a header that says that its file has no samples"
    if any(header.startswith((b"OggS", b"RF64", b"riff")) for header in headers):
        return "it did not notice audio files that are cut short or joined"
    return None


def _may_hide_samples(header: bytes) -> bool:
    if header.startswith(b"RIFF"):
        return bool(header.partition(b"data\0\0\0\0")[2])
    return len(header) == HEADER_BYTES


def _is_hashed_unread(table: dict[str, Any] | None) -> bool:
    """Whether a table is a download or Parquet. In any other, such columns change the hash."""
    try:
        paths = list_files(Path(table["path"])) if table else []
    except UserError:
        return False
    return not table or any(path.suffix in (".parquet", ".pq", "") for path in paths)


def _of_encoding(folder: JobFolder, spec: JobSpec) -> str | None:
    parsed = folder.sibling(spec.inputs["parsed"])
    return _of_samples(parsed) if (parsed.out / SOUND_FILE).exists() else None


def _of_statistics(folder: JobFolder, spec: JobSpec) -> str | None:
    if not (folder.out / "statistics.json").exists():
        return None
    return _of_samples(folder.sibling(spec.inputs["parsed.train"]))


def _of_samples(parsed: JobFolder) -> str | None:
    if all(map(_is_safe, first_sounds(parsed, HEADER_BYTES))):
        return None
    return "it could cancel channels in opposite phase, or clip samples beyond full scale"


def _is_safe(header: bytes) -> bool:
    """Whether it is of features, or of one channel that is not stored with more than 16 bits."""
    if wav := _WAV_FORMAT.match(header):
        _, channels, _, _, _, bits = struct.unpack("<HHIIHH", wav[1])
        return channels == 1 and bits <= 16
    if header.startswith(b"fLaC"):  # Three bits of channels and five of depth, each less one.
        return int.from_bytes(header[20:22]) >> 4 & 0xFF < 16
    if header.startswith(b".snd"):  # The encodings up to 3 have at most 16 bits.
        return int.from_bytes(header[12:16]) <= 3 and int.from_bytes(header[20:24]) == 1
    if header.startswith((b"ID3", b"\xff")):
        return bool((mp3 := _MP3_HEADER.search(header)) and mp3[0][3] >> 6 == 3)
    if header.startswith(b"OggS"):
        return bool(_MONO_OGG.search(header))
    return header.startswith(b"\x93NUMPY") or b"channel_count -i 1\n" in header


CHECKS: dict[str, Check] = {"parse": _of_parsing, "encode": _of_encoding, "prepare": _of_statistics}
