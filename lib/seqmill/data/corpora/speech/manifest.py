"""`audio-manifest`: DeepSpeech's JSON lines, which NeMo writes too."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import Entry, RowFormat
from seqmill.data.corpora.speech.paths import AudioPaths, stem_of
from seqmill.data.corpora.speech.selection import (
    Field,
    listed_channels,
    listed_times,
    selecting_fields,
)
from seqmill.data.corpora.speech.sources import MissingFile, Source, TarMember, WholeFile
from seqmill.errors import UserError
from seqmill.files.records import as_record, read_values
from seqmill.files.streams import list_files
from seqmill.settings import File

REMEDY = (
    'Each line needs an object like {"audio_filepath": "a.wav", "duration": 1.5, "text": "hello"}. '
    "For CSV, TSV or other keys, use `format: audio-table`."
)

# NeMo stores a recording once, and lists its further segments as `a-sub1.wav` and so on.
_FURTHER_SEGMENT = re.compile(r"-sub\d+(?=\.\w+$)")

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _Line(msgspec.Struct):
    audio_filepath: str
    text: str | int | None = None
    duration: _Seconds | None = None
    offset: _Seconds | None = None
    id: str | int | None = None
    speaker: str | int | None = None
    shard_id: int | None = None


class Manifest(RowFormat):
    """One JSON object for each utterance."""

    manifest: File
    """JSON lines with `audio_filepath` and `text`, and optionally `id`, `speaker`, `offset`,
    `duration`, `channel` and NeMo's `shard_id`. A pattern with `*` gives several manifests."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        given, find_shard = self.manifest.local, cache(_find_shard)
        for path in [given] if given.exists() else list_files(given):
            paths = self.audio_paths(path, workspace)
            # With `audio_folder`, the hash may cover nothing outside it.
            folders = (paths.audio_folder,) if paths.audio_folder else path.absolute().parents[:2]
            for place, plain, _ in read_values(path, self.encoding, REMEDY, workspace.on_broken):
                with workspace.one_record():
                    line = as_record(plain, _Line, place, REMEDY)
                    shard = None if line.shard_id is None else find_shard(folders, line.shard_id)
                    source = _source(line, shard, paths, place)
                    entry = self._entry(line, selecting_fields(plain), source, place)
                    entry.translation = self.translation_in(plain)
                    yield entry

    def _entry(self, line: _Line, fields: dict[Field, Any], source: Source, place: str) -> Entry:
        path = line.audio_filepath
        if isinstance(source, WholeFile):  # The list may leave out its suffix.
            path = source.path.name
        elif path.startswith("tar:"):
            path = path.partition("#")[2]
        name = stem_of(path)
        entry = Entry(
            place,
            source,
            id=name if line.id is None else str(line.id),
            text=None if line.text is None else str(line.text),
            speaker="" if line.speaker is None else str(line.speaker),
            file_name=name,
        )
        if self.whole_files:
            return entry
        if ("onset", None) in fields:
            line.offset = None  # It is then the end, which `listed_times` finds in `fields`.
        if ("channel", None) in fields:
            entry.listed_channels = listed_channels(fields["channel", None])
        if line.offset is not None and line.duration:  # Any other times say where it came from.
            fields = {("start", None): line.offset, ("duration", None): line.duration}
        if line.offset is None:
            entry.times = listed_times(fields, self.time_unit, place)
        elif self.time_unit or any(role == "end" for role, _ in fields):
            entry.times = listed_times(fields, self.time_unit or "seconds", place)
        if entry.times:
            return entry
        if line.offset is not None:
            # As in NeMo, a duration of 0 means all that follows.
            entry.recording, entry.start_s = name, line.offset
            entry.end_s = line.offset + line.duration if line.duration else None
        elif line.duration:
            entry.listed_s, entry.ends_as_listed = line.duration, True
        return entry


def _source(line: _Line, shard: Path | None, paths: AudioPaths, place: str) -> Source:
    name = line.audio_filepath
    if name.startswith("tar:"):
        archive, _, member = name.removeprefix("tar:").partition("#")
        if not member:
            raise UserError(f"{place}: `{name}` names no member. Write tar:<archive>#<member>.")
        return TarMember(paths.find(archive, place), member)
    if shard:
        unpacked = paths.as_spelled(name, place)
        return WholeFile(unpacked) if unpacked else TarMember(shard, _FURTHER_SEGMENT.sub("", name))
    try:
        return WholeFile(paths.find(name, place))
    except MissingFile:
        if line.shard_id is None:
            raise
    raise MissingFile(
        f"{place}: there is no audio_{line.shard_id}.tar for its `shard_id`. Keep the manifest "
        "beside its shards, or name their folder in `audio_folder`."
    )


def _find_shard(folders: tuple[Path, ...], number: int) -> Path | None:
    """Shards lie beside the manifest, or beside its folder `sharded_manifests`."""
    for place in folders:
        if (usual := place / f"audio_{number}.tar").is_file():
            return usual
        numbered = re.compile(rf"(.*\D)?0*{number}\.tar")
        if len(found := [tar for tar in place.glob("*.tar") if numbered.fullmatch(tar.name)]) == 1:
            return found[0]
    return None
