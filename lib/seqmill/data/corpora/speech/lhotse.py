"""`lhotse`: a manifest of cuts, or one of recordings and one of the supervisions on them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from pydantic import model_validator

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import CommandFormat, Entry
from seqmill.data.corpora.speech.paths import AudioPaths
from seqmill.data.corpora.speech.sources import Source, WholeFile
from seqmill.errors import UserError
from seqmill.files.records import read_records, read_values
from seqmill.files.streams import list_files
from seqmill.settings import File

RECORDING = '{"id": "r1", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}'
SUPERVISION = '{"id": "u1", "recording_id": "r1", "start": 0, "duration": 1.5, "text": "hello"}'
CUT = '{"id": "c1", "start": 0, "duration": 1.5, "supervisions": [...], "recording": {...}}'

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Channels = int | Annotated[list[int], msgspec.Meta(min_length=1)]
_Met = set[tuple[str, str, float, tuple[int, ...]]]


class _AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: str


class _Recording(msgspec.Struct):
    id: str
    sources: list[_AudioSource]
    duration: float | None = None
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
    """In a cut, it is relative to the cut's start, and may be negative."""
    duration: _Seconds
    channel: _Channels | None = None
    text: str | None = None
    speaker: str | int | None = None
    custom: Any = None


class _Cut(msgspec.Struct):
    id: str
    type: str = "MonoCut"
    start: _Seconds = 0
    duration: _Seconds = 0
    channel: _Channels | None = None
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None


class Lhotse(CommandFormat):
    """Each supervision is an utterance."""

    cuts: File | None = None
    """The manifest of cuts, in JSON lines or JSON. A pattern with `*` gives several."""
    recordings: File | None = None
    """In the place of `cuts`, the manifest of recordings."""
    supervisions: File | None = None
    """With `recordings`, the manifest of supervisions."""

    @model_validator(mode="after")
    def _has_manifests(self) -> Self:
        if not (bool(self.recordings) == bool(self.supervisions) != bool(self.cuts)):
            raise ValueError("give either `cuts`, or both `recordings` and `supervisions`")
        return self

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        if self.recordings and self.supervisions:
            listed, spoken = self.recordings.local, self.supervisions.local
            yield from self._of_supervisions(listed, spoken, workspace)
        elif self.cuts:
            met: _Met = set()
            for path in list_files(self.cuts.local):
                paths = self.audio_paths(path, workspace)
                for place, cut in read_records(path, self.encoding, _Cut, CUT, workspace.on_broken):
                    with workspace.one_record():
                        yield from self._of_cut(cut, paths, place, met, workspace.skipped)

    def _of_supervisions(self, listed: Path, spoken: Path, workspace: Workspace) -> Iterator[Entry]:
        first = next(read_values(listed, self.encoding, ""), None)
        if first and isinstance(first.plain, dict) and "supervisions" in first.plain:
            raise UserError(f"{listed} holds cuts. Name it as `cuts`, and no other manifest.")
        records = read_records(listed, self.encoding, _Recording, RECORDING)
        recordings = {recording.id: (place, recording) for place, recording in records}
        paths = self.audio_paths(listed, workspace)
        for place, supervision in read_records(
            spoken, self.encoding, _Supervision, SUPERVISION, workspace.on_broken
        ):
            with workspace.one_record():
                if supervision.recording_id not in recordings:
                    raise UserError(
                        f"{place}: {listed} has no recording "
                        f"`{supervision.recording_id}`. Name the two manifests of the same split."
                    )
                yield self._entry(place, supervision, *recordings[supervision.recording_id], paths)

    def _of_cut(
        self, cut: _Cut, paths: AudioPaths, place: str, met: _Met, skipped: Counter[str]
    ) -> Iterator[Entry]:
        """Yield each supervision once, in full, even if the cuts split or repeat it."""
        if cut.recording is None:
            raise UserError(
                f"{place}: the {cut.type} `{cut.id}` has no recording of its own, so only Lhotse "
                "can read it. Write its audio to files first, as `CutSet.save_audios` does."
            )
        supervisions = cut.supervisions
        if not supervisions and not self.transcribed:
            supervisions = [_Supervision(cut.id, cut.recording.id, 0, cut.duration, cut.channel)]
        elif not supervisions:
            skipped["cut without a supervision"] += 1
        for supervision in supervisions:
            supervision.start = round(cut.start + supervision.start, 6)
            # A cut may take one microphone of those that hear the speaker.
            of_cut = _as_list(cut.channel)
            own = _as_list(supervision.channel) or of_cut or [0]
            supervision.channel = channels = [each for each in own if each in of_cut] or own
            key = (cut.recording.id, supervision.id, round(supervision.start, 2), tuple(channels))
            if key in met:
                skipped["supervision that an earlier cut has"] += 1
                continue
            met.add(key)
            yield self._entry(place, supervision, place, cut.recording, paths)

    def _entry(
        self,
        place: str,
        supervision: _Supervision,
        recording_place: str,
        recording: _Recording,
        paths: AudioPaths,
    ) -> Entry:
        if supervision.start < 0:
            raise UserError(
                f"{place}: `{supervision.id}` starts before its recording. Fix its `start`."
            )
        channels = _as_list(supervision.channel) or [0]
        audio = next((each for each in recording.sources if {*channels} <= {*each.channels}), None)
        if audio is None:
            raise UserError(
                f"{place}: no single source of the recording `{recording.id}` has the channels "
                f"{channels}. Give the supervision a channel that the recording has."
            )
        speaker = "" if supervision.speaker is None else str(supervision.speaker)
        source = self._source(audio, recording, recording_place, paths)
        entry = Entry(place, source, supervision.id, supervision.text, speaker, recording.id)
        entry.channel, entry.translation = channels[0], self.translation_in(supervision.custom)
        if len(channels) < len(audio.channels):
            entry.channels = tuple(map(audio.channels.index, channels))
        if supervision.start or supervision.duration != recording.duration:
            entry.start_s, entry.end_s = supervision.start, supervision.start + supervision.duration
        else:
            entry.listed_s = recording.duration
        return entry

    def _source(
        self, audio: _AudioSource, recording: _Recording, place: str, paths: AudioPaths
    ) -> Source:
        # Resampling is the one transform that leaves the times as they are.
        transforms = [each.get("name") for each in recording.transforms or []]
        if others := [name for name in transforms if name != "Resample"]:
            fault = f"the transform `{others[0]}`"
        elif audio.type == "file":
            return WholeFile(paths.find(audio.source, place))
        elif audio.type == "command":
            return self.command(audio.source, place, paths)
        else:
            fault = f"a source of the type `{audio.type}`"
        raise UserError(
            f"{place}: the recording `{recording.id}` has {fault}, which only Lhotse can read. "
            "Write its audio to files first, as `CutSet.save_audios` does."
        )


def _as_list(channels: int | list[int] | None) -> list[int]:
    return [channels] if isinstance(channels, int) else channels or []
