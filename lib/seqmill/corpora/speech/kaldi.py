"""`kaldi`: a data directory."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import cache, partial

from seqmill.corpora.format import Workspace
from seqmill.corpora.labelled.labels import number_of
from seqmill.corpora.speech.part import CommandPart, Entry
from seqmill.corpora.speech.sources import ArkEntry, MissingFile, Source, WholeFile, locate
from seqmill.corpora.speech.tables import Row, read_table
from seqmill.errors import UserError
from seqmill.settings import File

_ARK_ENTRY = re.compile(r"(.+):(\d+)(?:\[((?:\d+:\d+|:?)(?:,(?:\d+:\d+|:))?)\])?")


class KaldiDirectory(CommandPart):
    """wav.scp or feats.scp, with text, and perhaps segments and utt2spk."""

    folder: File
    """The data directory."""
    use_features: bool = False
    """Read feats.scp although there is a wav.scp."""

    def entries(self, workspace: Workspace, skipped: Counter[str]) -> Iterator[Entry]:
        texts = self._table("text") if self.transcribed else {}
        speakers, durations = self._table("utt2spk"), self._table("utt2dur")
        for name, make_entry in self._sounds():
            text = texts.pop(name, None)
            try:
                entry = make_entry()
            except MissingFile as missing:
                workspace.on_broken(missing)
                continue
            entry.text = text and text.value
            if name in durations:
                entry.listed_s = number_of(durations[name].value)
            if entry.id in speakers:
                entry.speaker = speakers[entry.id].value
            yield entry
        for name, row in texts.items():
            fault = UserError(
                f"{row.place}: utterance `{name}` has a transcript and no sound. Add it to "
                "segments, wav.scp or feats.scp, or remove this line."
            )
            workspace.on_broken(fault)

    def _table(self, name: str) -> dict[str, Row]:
        path = self.folder.local / name
        return read_table(path, self.encoding) if path.exists() else {}

    def _sounds(self) -> Iterator[tuple[str, Callable[[], Entry]]]:
        """Each utterance's id, and how to make its entry, which fails if its file is missing."""
        recordings = {} if self.use_features else self._table("wav.scp")
        segments = self._table("segments")
        if recordings and segments:
            source_of = cache(lambda name: self._source(name, recordings[name]))
            for name, row in segments.items():
                yield name, partial(_segment, name, row, recordings, source_of)
        elif utterances := recordings or self._table("feats.scp"):
            for name, row in utterances.items():
                yield name, partial(self._whole, name, row, segments.get(name))
        else:
            needed = "feats.scp" if self.use_features else "wav.scp or feats.scp"
            raise UserError(f"{self.folder.local} holds no {needed}. Name a Kaldi data directory.")

    def _whole(self, name: str, row: Row, segment: Row | None) -> Entry:
        entry = Entry(row.place, self._source(name, row), name, None)
        if segment:  # The features are already cut, but CTM output needs their times.
            entry.recording, entry.start_s, _, _ = _times(name, segment)
            entry.is_cut = True
        return entry

    def _source(self, name: str, row: Row) -> Source:
        place, scp = f"{row.place} (`{name}`)", self.folder.local / "wav.scp"
        if row.value.endswith("|"):
            return self.command(row.value[:-1].strip(), place)
        if found := _ARK_ENTRY.fullmatch(row.value):
            spans = (span.partition(":") for span in (found[3] or "").split(","))
            ranges = tuple((int(first), int(last)) if first else None for first, _, last in spans)
            return ArkEntry(locate(found[1], scp, place), int(found[2]), ranges)
        return WholeFile(locate(row.value, scp, place))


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
