"""`audio-manifest`: DeepSpeech's JSON lines, which NeMo writes too."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Annotated

import msgspec

from seqmill.corpora.speech.part import Entry, SpeechPart
from seqmill.corpora.speech.sources import Source, TarMember, WholeFile, locate
from seqmill.errors import UserError
from seqmill.files.records import read_records
from seqmill.settings import File

EXAMPLE = '{"audio_filepath": "a.wav", "duration": 1.5, "text": "hello"}'

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _Line(msgspec.Struct):
    audio_filepath: str
    text: str | int | None = None
    duration: _Seconds | None = None
    offset: _Seconds | None = None
    id: str | int | None = None
    speaker: str | int | None = None


class Manifest(SpeechPart):
    """One JSON object for each utterance."""

    manifest: File
    """Objects with `audio_filepath` and `text`, and perhaps `id` and `speaker`. Those with an
    `offset` take `duration` seconds from there."""

    def entries(self) -> Iterator[Entry]:
        for place, line in read_records(self.manifest.local, self.encoding, _Line, EXAMPLE):
            source = self._source(line.audio_filepath, place)
            path = source.member if isinstance(source, TarMember) else line.audio_filepath
            name = PureWindowsPath(path).stem
            entry = Entry(
                place,
                source,
                id=name if line.id is None else str(line.id),
                text=None if line.text is None else str(line.text),
                speaker="" if line.speaker is None else str(line.speaker),
            )
            if line.offset is not None:
                entry.recording, entry.start_s = name, line.offset
                entry.end_s = None if line.duration is None else line.offset + line.duration
            yield entry

    def _source(self, name: str, place: str) -> Source:
        if not name.startswith("tar:"):
            return WholeFile(locate(name, self.manifest.local, place))
        archive, _, member = name.removeprefix("tar:").partition("#")
        if not member:
            raise UserError(f"{place}: `{name}` names no member. Write tar:<archive>#<member>.")
        return TarMember(locate(archive, self.manifest.local, place), member)
