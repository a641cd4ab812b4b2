"""`audio-manifest`: DeepSpeech's JSON lines, which NeMo writes too."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Annotated

import msgspec

from seqmill.corpora.format import Workspace
from seqmill.corpora.speech.part import Entry, SpeechPart
from seqmill.corpora.speech.sources import MissingFile, Source, TarMember, WholeFile, locate
from seqmill.errors import UserError
from seqmill.files.records import read_records
from seqmill.files.streams import list_files
from seqmill.settings import File

EXAMPLE = (
    '{"audio_filepath": "a.wav", "duration": 1.5, "text": "hello"}. For CSV, TSV or other keys, '
    "use `format: audio-table`."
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


class Manifest(SpeechPart):
    """One JSON object for each utterance."""

    manifest: File
    """JSON lines with `audio_filepath` and `text`, and optionally `id`, `speaker`, `offset`,
    `duration` and NeMo's `shard_id`. A pattern with `*` gives several manifests."""

    def entries(self, workspace: Workspace, skipped: Counter[str]) -> Iterator[Entry]:
        given, find_shard = self.manifest.local, cache(_find_shard)
        for path in [given] if given.exists() else list_files(given):
            lines = read_records(path, self.encoding, _Line, EXAMPLE, workspace.on_broken)
            for place, line in lines:
                with workspace.one_record():
                    shard = (
                        None if line.shard_id is None else find_shard(path.parent, line.shard_id)
                    )
                    yield _entry(line, _source(line, shard, path, place), place)


def _entry(line: _Line, source: Source, place: str) -> Entry:
    is_in_archive = isinstance(source, TarMember) and line.audio_filepath.startswith("tar:")
    path = line.audio_filepath.partition("#")[2] if is_in_archive else line.audio_filepath
    name = PureWindowsPath(path).stem
    entry = Entry(
        place,
        source,
        id=name if line.id is None else str(line.id),
        text=None if line.text is None else str(line.text),
        speaker="" if line.speaker is None else str(line.speaker),
    )
    if line.offset is not None:
        # As in NeMo, a duration of 0 means all that follows.
        entry.recording, entry.start_s = name, line.offset
        entry.end_s = line.offset + line.duration if line.duration else None
    elif line.duration:
        entry.listed_s, entry.ends_as_listed = line.duration, True
    return entry


def _source(line: _Line, shard: Path | None, manifest: Path, place: str) -> Source:
    name = line.audio_filepath
    if name.startswith("tar:"):
        archive, _, member = name.removeprefix("tar:").partition("#")
        if not member:
            raise UserError(f"{place}: `{name}` names no member. Write tar:<archive>#<member>.")
        return TarMember(locate(archive, manifest, place), member)
    try:
        return WholeFile(locate(name, manifest, place))
    except MissingFile:
        if line.shard_id is None:
            raise
    if shard is None:
        raise MissingFile(
            f"{place}: there is no audio_{line.shard_id}.tar for its `shard_id`, in "
            f"{manifest.parent} or the folder above. Keep the manifest beside its shards."
        )
    return TarMember(shard, _FURTHER_SEGMENT.sub("", name))


def _find_shard(folder: Path, number: int) -> Path | None:
    """Beside the manifest, or beside the folder `sharded_manifests`."""
    for place in (folder, folder.absolute().parent):
        if (usual := place / f"audio_{number}.tar").is_file():
            return usual
        numbered = re.compile(rf"(.*\D)?0*{number}\.tar")
        if len(found := [tar for tar in place.glob("*.tar") if numbered.fullmatch(tar.name)]) == 1:
            return found[0]
    return None
