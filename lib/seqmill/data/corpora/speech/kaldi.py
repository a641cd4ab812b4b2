"""`kaldi`: a data directory."""

import math
import re
from collections.abc import Callable, Container, Iterator
from functools import cache
from pathlib import Path

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import CommandFormat, Entry
from seqmill.data.corpora.speech.paths import AudioPaths
from seqmill.data.corpora.speech.selection import listed_channels
from seqmill.data.corpora.speech.sources import ArkEntry, MissingFile, Source, WholeFile
from seqmill.data.corpora.speech.tables import Row, read_table
from seqmill.data.corpora.tables.labels import number_of
from seqmill.errors import UserError
from seqmill.settings import File

_ARK_ENTRY = re.compile(r"(.+):(\d+)(?:\[((?:\d+:\d+|:?)(?:,(?:\d+:\d+|:))?)\])?")
_QUOTED = re.compile(r"""(["'])(.+)\1""")
_SOUND_LISTS = ("wav.scp", "feats.scp")


class KaldiDirectory(CommandFormat):
    """wav.scp or feats.scp, with text, and perhaps segments and utt2spk."""

    audio_location = "anywhere, or within a download"

    folder: File
    """The data directory, or a folder that holds only one."""
    use_features: bool = False
    """Read feats.scp although there is a wav.scp."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        folder = _data_directory(self.folder.local)
        texts = self._table(folder / "text") if self.transcribed else {}
        speakers, durations = self._table(folder / "utt2spk"), self._table(folder / "utt2dur")
        translated = self.translation_column
        translations = read_table(folder / translated, self.encoding) if translated else {}
        sides = self._table(folder / "reco2file_and_channel")
        recordings = {} if self.use_features else self._table(folder / "wav.scp")
        segments = self._table(folder / "segments")
        utterances = (segments or recordings) if recordings else self._table(folder / "feats.scp")
        if not utterances:
            needed = "feats.scp" if self.use_features else "wav.scp or feats.scp"
            raise UserError(f"{folder} holds no {needed}. Name a Kaldi data directory.")
        paths = self.audio_paths(folder / "wav.scp", workspace)
        source_of = cache(lambda name: self._source(name, recordings[name], paths))
        for name, row in utterances.items():
            text = texts.pop(name, None)
            try:
                if utterances is segments:
                    entry = _segment(name, row, recordings, source_of)
                else:
                    entry = self._whole(name, row, segments.get(name), paths)
            except MissingFile as missing:
                workspace.on_broken(missing)
                continue
            entry.text = text and text.value
            entry.translation = translations[name].value if name in translations else None
            if name in durations:
                entry.listed_s = number_of(durations[name].value)
            if entry.id in speakers:
                entry.speaker = speakers[entry.id].value
            recording = entry.recording or entry.id
            # A command picks its own channel.
            if recording in sides and isinstance(entry.source, WholeFile) and not entry.channels:
                entry.listed_channels, entry.file_name = _side(sides[recording]), recording
            yield entry
        for name, row in texts.items():
            fault = UserError(
                f"{row.place}: utterance `{name}` has a transcript and no sound. Add it to "
                "segments, wav.scp or feats.scp, or remove this line."
            )
            workspace.on_broken(fault)

    def _table(self, path: Path) -> dict[str, Row]:
        return read_table(path, self.encoding) if path.exists() else {}

    def _whole(self, name: str, row: Row, segment: Row | None, paths: AudioPaths) -> Entry:
        entry = Entry(row.place, self._source(name, row, paths), name, None)
        if segment:  # The features are already cut, but CTM output needs their times.
            entry.recording, entry.start_s, _, _ = _times(name, segment)
            entry.is_cut = True
        return entry

    def _source(self, name: str, row: Row, paths: AudioPaths) -> Source:
        place = f"{row.place} (`{name}`)"
        if row.value.endswith("|"):
            return self.command(row.value[:-1].strip(), place, paths)
        if found := _ARK_ENTRY.fullmatch(row.value):
            spans = (span.partition(":") for span in (found[3] or "").split(","))
            ranges = tuple((int(first), int(last)) if first else None for first, _, last in spans)
            return ArkEntry(paths.find(found[1], place), int(found[2]), ranges)
        quoted = _QUOTED.fullmatch(row.value)
        return WholeFile(paths.find(quoted[2] if quoted else row.value, place))


def _data_directory(folder: Path) -> Path:
    if any((folder / name).exists() for name in _SOUND_LISTS):
        return folder
    patterns = (f"{below}/{name}" for below in ("*", "*/*") for name in _SOUND_LISTS)
    found = sorted({path.parent for pattern in patterns for path in folder.glob(pattern)})
    if len(found) > 1:
        names = ", ".join(str(each.relative_to(folder)) for each in found[:10])
        raise UserError(
            f"{folder} holds several data directories: {names}. Name one. In a download, pick it "
            "with `member`, and give the whole download as `audio_folder`."
        )
    return found[0] if found else folder


def _side(row: Row) -> tuple[int, ...]:
    """The channel in a line of reco2file_and_channel. NIST calls them A and B, or 1 and 2."""
    side = row.value.rpartition(" ")[2].rpartition("\t")[2]
    return listed_channels({"1": "A", "2": "B"}.get(side, side))


def _segment(
    name: str, row: Row, recordings: Container[str], source_of: Callable[[str], Source]
) -> Entry:
    recording, start_s, end_s, channels = _times(name, row)
    if recording not in recordings:
        raise UserError(f"{row.place}: wav.scp has no recording `{recording}`. Add it there.")
    source, channel = source_of(recording), min(channels, default=0)
    return Entry(row.place, source, name, None, "", recording, start_s, end_s, channels, channel)


def _times(name: str, row: Row) -> tuple[str, float, float | None, tuple[int, ...]]:
    """The recording, start, end and channels of a line of `segments`."""
    try:
        recording, start, end, *channel = row.value.split()
        start_s, end_s, channels = float(start), float(end), tuple(map(int, channel))
        is_valid = 0 <= start_s < math.inf and (start_s <= end_s < math.inf or end_s == -1)
        if is_valid and len(channels) <= 1 and min(channels, default=0) >= 0:
            return recording, start_s, None if end_s == -1 else end_s, channels
    except ValueError:
        pass
    raise UserError(
        f"{row.place}: found `{name} {row.value}`. A segment is an utterance, a recording, a start "
        "and a later end in seconds, as in `utt1 rec1 0.5 2.25`."
    )
