"""`librispeech`: folders of audio files, each with the transcripts of its chapter."""

from collections.abc import Iterator

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import Entry, SpeechFormat
from seqmill.data.corpora.speech.paths import AUDIO_SUFFIXES
from seqmill.data.corpora.speech.sources import WholeFile
from seqmill.data.corpora.speech.tables import read_table
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.settings import File


class LibriSpeech(SpeechFormat):
    """`<speaker>-<chapter>.trans.txt` beside `<speaker>-<chapter>-<number>.flac`."""

    audio_location = "in its folder"

    folder: File
    """A subset such as `LibriSpeech/dev-clean`. All chapters below it are read."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        files = list_files(self.folder.local)
        chapters = [path for path in files if path.name.endswith(".trans.txt")]
        if not chapters:
            raise UserError(
                f"{self.folder.local} holds no *.trans.txt. Name a folder such as "
                "LibriSpeech/dev-clean; within an archive, pick it with `member`."
            )
        sounds = {path.with_suffix(""): path for path in files if path.suffix in (".flac", ".wav")}
        converted = {path.with_suffix(""): path for path in files if path.suffix in AUDIO_SUFFIXES}
        for chapter in chapters:
            for name, row in read_table(chapter, self.encoding).items():
                stem = chapter.parent / name
                if (sound := sounds.pop(stem, None) or converted.get(stem)) is None:
                    raise UserError(
                        f"{row.place}: there is no {name}.flac beside it. Unpack the corpus again."
                    )
                yield Entry(row.place, WholeFile(sound), name, row.value, name.partition("-")[0])
        for sound in sounds.values():
            raise UserError(f"{sound} has no transcript. Unpack the corpus again.")
