"""`sphinx`: the layout of SphinxTrain, in which AN4 comes."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import Entry, SpeechFormat
from seqmill.data.corpora.speech.paths import AUDIO_SUFFIXES
from seqmill.data.corpora.speech.sources import WholeFile
from seqmill.errors import UserError, did_you_mean
from seqmill.files.lines import read_lines
from seqmill.settings import File

FRAMES_PER_S = 100

_SEGMENT = re.compile(r"(?P<file>\S+)\s+(?P<start>\d+)\s+(?P<end>\d+|-1)\s+(?P<id>\S+)")
_TRANSCRIPT = re.compile(r"(?P<words>.*)\((?P<id>[^()]+)\)")
_NO_WORD = re.compile(r"</?s>|<sil>|(?<=\S)\(\d+\)")  # The last picks a pronunciation: A(2).


class Sphinx(SpeechFormat):
    """etc/<subset>.fileids, etc/<subset>.transcription and wav/. A speaker is a folder of wav/."""

    audio_location = "in its folder"

    folder: File
    """The corpus's folder, or the one that holds it."""
    subset: str
    """The name of the lists, such as `an4_train`."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        ids_file = self._ids_file()
        texts = self._lines(ids_file.with_suffix(".transcription")) if self.transcribed else []
        for named, transcript in zip_longest(self._lines(ids_file), texts):
            if named is None:
                raise UserError(f"{transcript[0]}: {ids_file} has no line for this. Add its audio.")
            place, segment = named[0], _SEGMENT.fullmatch(named[1])
            file = PurePosixPath((segment["file"] if segment else named[1]).replace("\\", "/"))
            sound = _find_sound(ids_file.parent.parent / "wav" / file, place)
            name = PurePosixPath(segment["id"] if segment else sound.stem)
            text = _words(name, *transcript) if transcript else None
            entry = Entry(place, WholeFile(sound), name.name, text, file.parent.name)
            if segment:
                entry.recording, entry.start_s = sound.stem, int(segment["start"]) / FRAMES_PER_S
                entry.end_s = None if segment["end"] == "-1" else int(segment["end"]) / FRAMES_PER_S
            yield entry

    def _ids_file(self) -> Path:
        folder = self.folder.local
        lists = [*folder.glob("etc/*.fileids")] or sorted(folder.glob("*/etc/*.fileids"))
        by_name = {path.stem: path for path in lists}
        if self.subset not in by_name:
            hint = did_you_mean(self.subset, by_name) if lists else "Name the corpus's folder."
            raise UserError(f"{folder} holds no etc/{self.subset}.fileids. {hint}")
        return by_name[self.subset]

    def _lines(self, path: Path) -> list[tuple[str, str]]:
        lines = enumerate(map(str.strip, read_lines(path, self.encoding)), 1)
        return [(f"{path}, line {number}", line) for number, line in lines if line]


def _find_sound(stem: Path, place: str) -> Path:
    for suffix in (*AUDIO_SUFFIXES, ""):
        if (path := stem.with_name(stem.name + suffix)).is_file():
            return path
    raise UserError(
        f"{place}: there is no {stem}.wav, .sph or .flac. Unpack the corpus again; if its audio "
        "is raw, convert that to WAV."
    )


def _words(name: PurePosixPath, place: str, line: str) -> str:
    found = _TRANSCRIPT.fullmatch(line)
    if not found or PurePosixPath(found["id"].strip()).name.lower() != name.name.lower():
        raise UserError(
            f"{place}: found `{line}`, where the list of files has {name.name}. Keep both files in "
            "the same order, and end each transcript with its id in brackets."
        )
    return _NO_WORD.sub(" ", found["words"])
