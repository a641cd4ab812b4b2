"""`lhotse`: a manifest of recordings, and one of the supervisions on them."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from seqmill.corpora.speech.part import CommandPart, Entry
from seqmill.corpora.speech.sources import Source, WholeFile, locate
from seqmill.errors import UserError
from seqmill.files.records import read_records
from seqmill.settings import File

RECORDING = '{"id": "r1", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}'
SUPERVISION = '{"id": "u1", "recording_id": "r1", "start": 0, "duration": 1.5, "text": "hello"}'

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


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
    start: _Seconds
    duration: _Seconds
    channel: int | Annotated[list[int], msgspec.Meta(min_length=1)] = 0
    text: str | None = None
    speaker: str | int | None = None


class Lhotse(CommandPart):
    """Each supervision is an utterance."""

    recordings: File
    """The manifest of recordings, in JSON lines or JSON."""
    supervisions: File
    """The manifest of supervisions."""

    def entries(self) -> Iterator[Entry]:
        listed = read_records(self.recordings.local, self.encoding, _Recording, RECORDING)
        recordings = {recording.id: (place, recording) for place, recording in listed}
        spoken = read_records(self.supervisions.local, self.encoding, _Supervision, SUPERVISION)
        for place, supervision in spoken:
            if supervision.recording_id not in recordings:
                raise UserError(
                    f"{place}: {self.recordings.local} has no recording "
                    f"`{supervision.recording_id}`. Name the two manifests of the same split."
                )
            yield self._entry(place, supervision, *recordings[supervision.recording_id])

    def _entry(
        self, place: str, supervision: _Supervision, recording_place: str, recording: _Recording
    ) -> Entry:
        channel = supervision.channel
        channels = channel if isinstance(channel, list) else [channel]
        audio = next((each for each in recording.sources if {*channels} <= {*each.channels}), None)
        if audio is None:
            raise UserError(
                f"{place}: no one source of the recording `{recording.id}` has the channel(s) "
                f"{channels}. Give the supervision a channel that the recording has."
            )
        speaker = "" if supervision.speaker is None else str(supervision.speaker)
        source = self._source(audio, recording, recording_place)
        entry = Entry(place, source, supervision.id, supervision.text, speaker, recording.id)
        entry.channel = channels[0]
        if len(channels) < len(audio.channels):
            entry.channels = tuple(map(audio.channels.index, channels))
        if supervision.start or supervision.duration != recording.duration:
            entry.start_s, entry.end_s = supervision.start, supervision.start + supervision.duration
        return entry

    def _source(self, audio: _AudioSource, recording: _Recording, place: str) -> Source:
        # Resampling is the one transform that leaves the times as they are.
        transforms = [each.get("name") for each in recording.transforms or []]
        if others := [name for name in transforms if name != "Resample"]:
            fault = f"the transform `{others[0]}`"
        elif audio.type == "file":
            return WholeFile(locate(audio.source, self.recordings.local, place))
        elif audio.type == "command":
            return self.command(audio.source, place)
        else:
            fault = f"a source of the type `{audio.type}`"
        raise UserError(
            f"{place}: the recording `{recording.id}` has {fault}, which only Lhotse can read. "
            "Write its audio to files first, as `CutSet.save_audios` does."
        )
