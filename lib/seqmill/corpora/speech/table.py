"""`audio-table`: an utterance in each row of a table, as in Common Voice and on Hugging Face."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from seqmill.corpora.format import Workspace
from seqmill.corpora.labelled.labels import number_of
from seqmill.corpora.speech.part import Entry, SpeechPart
from seqmill.corpora.speech.sources import DigestOf, InMemory, Source, WholeFile, locate
from seqmill.corpora.tables.columns import Column, Wanted, as_it_is, as_text
from seqmill.corpora.tables.part import TablePart, warn_of_mixed_splits
from seqmill.errors import UserError
from seqmill.settings import File

USUAL_NAMES = {
    "audio_column": (
        *("audio", "path", "file_name", "audio_filepath", "audio_path", "wav_filename", "wav"),
        *("file", "filename"),
    ),
    "text_column": ("text", "sentence", "transcription", "transcript", "normalized_text", "wrd"),
    "speaker_column": ("speaker", "speaker_id", "client_id", "spk_id"),
    "id_column": ("id",),
}
AUDIO_FOLDERS = ("clips", "wavs", "audio")
"""Where a bare file name is also looked for, beside the table."""

_SHARED_RECORDING = (
    "rows with different transcripts name one recording, and each gets the whole of it. If they "
    "are stretches of it, set `start_column` and `end_column`"
)


class AudioTable(SpeechPart, TablePart):
    """A table with the path of each recording, or in Parquet the recording itself."""

    audio_location = "anywhere, or within a download"

    audio_column: Column | None = None
    """The column of audio or its paths. By default, the first that exists of `audio`, `path`,
    `file_name`, `audio_filepath`, `audio_path`, `wav_filename`, `wav`, `file` and `filename`. A
    path is looked for in the table's folder, in its `clips/`, `wavs/` and `audio/`, and in the
    working directory."""
    text_column: Column | None = None
    """The column of transcripts. By default, the first that exists of `text`, `sentence`,
    `transcription`, `transcript`, `normalized_text` and `wrd`."""
    speaker_column: Column | None = None
    """The column of speakers. By default, the first that exists of `speaker`, `speaker_id`,
    `client_id` and `spk_id`."""
    id_column: Column | None = None
    """The column of utterance ids, by default `id`. Without one, an utterance takes its file's
    name."""
    start_column: Column | None = None
    """The column of start times in seconds, for segments of a longer recording. Without it, rows
    that give one file different transcripts cause a warning."""
    end_column: Column | None = None
    """The column of end times in seconds."""

    def tables(self) -> list[Path]:
        """In one of Hugging Face's audio folders, the table is called `metadata`."""
        paths = super().tables()
        if not self.file.local.is_dir():
            return paths
        if any(path.name == "validated.tsv" for path in paths):
            raise UserError(
                f"{self.file.local} is all of a Common Voice corpus. Name one of its tables, such "
                "as `train.tsv`, once it is unpacked."
            )
        return [path for path in paths if path.name.startswith("metadata.")] or paths

    def identity(self, digest_of: DigestOf) -> str:
        """Planning calls this at every start, so for embedded audio it hashes only the table's
        file."""
        paths = self.tables()
        if any(self.kind_of(path) != "parquet" for path in paths):
            return super().identity(digest_of)
        from seqmill.corpora.tables.parquet import holds_bytes_in_every_row

        if not all(holds_bytes_in_every_row(path, self._columns()[0]) for path in paths):
            return super().identity(digest_of)
        vectors: list[File] = [self.speaker_vectors] if self.speaker_vectors else []
        digests = list(map(digest_of, [*paths, *(file.local for file in vectors)]))
        return hashlib.sha256(msgspec.json.encode(digests)).hexdigest()

    def entries(self, workspace: Workspace, skipped: Counter[str]) -> Iterator[Entry]:
        paths, number = self.tables(), 0
        first_texts: dict[Source, str | None] = {}
        warn_of_mixed_splits(paths, workspace)
        for path in paths:
            for place, cells in self.rows(path, self._columns(), workspace, skipped):
                if cells is None:
                    skipped["blank row"] += 1
                    continue
                number += 1
                with workspace.one_record():
                    entry = self._entry(path, place, cells, number, workspace)
                    is_whole_file = isinstance(entry.source, WholeFile) and not entry.recording
                    if (
                        is_whole_file
                        and first_texts.setdefault(entry.source, entry.text) != entry.text
                    ):
                        workspace.warn(_SHARED_RECORDING, f"`{entry.id}`")
                    yield entry

    def _columns(self) -> list[Wanted]:
        def wanted(setting: str, is_optional: bool = True, **more: Any) -> Wanted:
            if (given := getattr(self, setting)) is not None:
                return Wanted(setting, (given,), **more)
            return Wanted(setting, USUAL_NAMES.get(setting, ()), is_optional=is_optional, **more)

        return [
            wanted("audio_column", is_optional=False, convert=as_it_is),
            wanted("text_column", is_optional=not self.transcribed, convert=_transcript),
            *map(wanted, ("speaker_column", "id_column", "start_column", "end_column")),
        ]

    def _entry(
        self, table: Path, place: str, cells: list[Any], number: int, workspace: Workspace
    ) -> Entry:
        audio, text, speaker, given_id, start, end = cells
        source, file_name = self._source(audio, table, place, workspace)
        name = PureWindowsPath(file_name).stem or str(number)
        entry = Entry(
            place, source, (given_id or "").strip() or name, text, (speaker or "").strip()
        )
        if start is not None or end is not None:
            entry.recording, entry.start_s = name, _seconds(start, place) or 0.0
            entry.end_s = _seconds(end, place)
            if entry.end_s is not None and entry.end_s < entry.start_s:
                raise UserError(f"{place}: it ends before it starts. Check `end_column`.")
        return entry

    def _source(
        self, audio: Any, table: Path, place: str, workspace: Workspace
    ) -> tuple[Source, str]:
        """The audio's source and its file name, if it has one. Hugging Face embeds `{bytes,
        path}`."""
        content, name = (
            (audio.get("bytes"), audio.get("path")) if isinstance(audio, dict) else (audio, audio)
        )
        name = name.strip() if isinstance(name, str) else ""
        if isinstance(content, bytes):
            return InMemory(content), name
        if not name:
            raise UserError(
                f"{place}: found `{audio!r:.50}` instead of the path or the bytes of an audio "
                "file. Check `audio_column`."
            )
        folders = [table.parent, *(table.parent / each for each in AUDIO_FOLDERS)]
        path = locate(name, table, place, folders_first=folders)
        workspace.require_hashed(path, table, place)
        return WholeFile(path), name


def _transcript(value: Any) -> str | None:
    return None if value is None else as_text(value)


def _seconds(cell: str | None, place: str) -> float | None:
    if not cell or not cell.strip():
        return None
    if (seconds := number_of(cell)) is None or seconds < 0:
        raise UserError(f"{place}: `{cell[:50]}` is not a time in seconds. Check its column.")
    return seconds
