"""An utterance, and how a parsed split stores the audio of all its utterances in one file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from seqmill.data.corpora.format import Item
from seqmill.data.corpora.speech.sources import WholeFile
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError

SOUND_FILE = "sound.bin"
SUFFIXES = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"NIST": ".sph", b"\x93NUM": ".npy"}
# Parsing does not know an experiment's `text` settings, so the overlap with train ignores case and
# punctuation, which those may remove.
WITHOUT_PUNCTUATION = Normalization(strip_punctuation=True)


class Utterance(Item, omit_defaults=True):
    """Speech and, if they are known, its transcript and its translation.

    A parsed split holds a copy of the sound and no path. So it comes out the same wherever the
    corpus lies, commands run once, and later jobs read one file from start to end.
    """

    per_batch: ClassVar[int] = 16
    comes_as_file: ClassVar[bool] = True
    unstored_default: ClassVar[bytes] = b"null"

    id: str
    text: str | None = None
    speaker: str = ""
    duration_s: float = 0.0
    recording: str = ""
    channel: int = 0
    start_s: float = 0.0
    """Where it starts in its recording."""
    content: bytes = b""
    """An audio file or a .npy file of features, until it is stored."""
    stored: tuple[str, int, int] | None = None
    """Once it is stored: the file, offset and size of those bytes."""
    speaker_vector: tuple[float, ...] = ()
    translation: str | None = None

    def key(self) -> str:
        return WITHOUT_PUNCTUATION.apply((self.text or self.translation or "").lower())

    def split_key(self) -> str:
        # The id is included, or all recordings of one word, such as a digit, would land in one
        # split.
        return f"{self.id} {self.text or ''}"

    def texts(self) -> dict[str, str]:
        return {} if self.text is None else {"text": self.text}

    def text_of(self, side: str) -> str:
        return (self.translation or "") if side == "translation" else super().text_of(side)

    def as_json(self) -> dict[str, Any]:
        """The utterance with the field names of an `audio-manifest`."""
        return {
            "id": self.id,
            "text": self.text,
            "speaker": self.speaker,
            "duration": self.duration_s,
            **({} if self.translation is None else {"translation": self.translation}),
        }

    def export_file(self) -> tuple[str, bytes]:
        content = self.read()
        return SUFFIXES.get(content[:4], ".audio"), content

    @classmethod
    def from_input(cls, given: Any) -> Self:
        """The path of an audio file, or a pair of that and the speaker's vector."""
        path, vector = given if isinstance(given, tuple) and len(given) == 2 else (given, ())
        if not isinstance(path, str | Path):
            raise UserError(
                f"Each input must be the path of an audio file, but one is {type(given).__name__}."
            )
        try:
            vector = tuple(map(float, vector))
        except (TypeError, ValueError):
            raise UserError(f"the speaker vector of {path} must be a list of numbers") from None
        return cls(str(path), content=WholeFile(Path(path)).read(), speaker_vector=vector)

    @classmethod
    def make_distinct(cls, items: Sequence[Self], taken: Counter[str]) -> int:
        """Make ids unique by a suffix: the start in milliseconds for a segment, or else a
        counter."""
        renamed = 0
        for item in items:
            # White space becomes `_` in output files, so compare the ids that way.
            name = "_".join(item.id.split())
            if taken[name]:
                stem = name = f"{name}-{round(1000 * item.start_s)}" if item.start_s else name
                while taken[name]:
                    taken[stem] += 1
                    name = f"{stem}~{taken[stem]}"
                if item.recording == item.id and not item.start_s:
                    item.recording = name
                item.id, renamed = name, renamed + 1
            taken[name] += 1
        return renamed

    @classmethod
    def store(cls, items: Sequence[Self], folder: Path) -> None:
        with (folder / SOUND_FILE).open("ab") as file:
            for item in items:
                item.stored = (SOUND_FILE, file.tell(), file.write(item.content))
                item.content = b""

    @classmethod
    def restore(cls, items: Sequence[Self], folder: Path) -> None:
        path = str(folder / SOUND_FILE)
        for item in items:
            item.stored = item.stored and (path, *item.stored[1:])

    def read(self) -> bytes:
        """The utterance's audio or features, from memory or from the split's file."""
        if self.stored is None:
            return self.content
        path, offset, size = self.stored
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"utterance `{self.id}`: {error}") from None


class TranslatedUtterance(Utterance):
    """An utterance as speech translation reads it from the same parsed split."""

    def texts(self) -> dict[str, str]:
        return {} if self.translation is None else {"translation": self.translation}

    def shown(self) -> dict[str, str]:
        return ({} if self.text is None else {"transcript": self.text}) | self.texts()
