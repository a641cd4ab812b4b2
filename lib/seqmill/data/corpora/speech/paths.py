"""Finding the audio files that a list names."""

import filecmp
import re
import unicodedata
from collections.abc import Iterator, Sequence
from os.path import abspath, isfile, splitext
from pathlib import Path, PurePosixPath, PureWindowsPath

from seqmill.data.corpora.speech.sources import MissingFile
from seqmill.errors import UserError

AUDIO_SUFFIXES = (".wav", ".WAV", ".sph", ".SPH", ".flac", ".FLAC", ".mp3", ".MP3", ".ogg", ".opus")
FOLDERS_ABOVE = 4
"""ESPnet's data directories, such as `dump/raw/org/train`, lie this deep in their recipe."""

_WRITTEN_BY_STEP = re.compile(r".*/store/step/[0-9a-f]{16}/work/out/(.+)")
_HERE = Path()


class AudioPaths:
    """Finds the files of one list.

    The first file that is found settles how far afield the others are looked for. So a file that is
    missing is not replaced by its namesake in another folder.
    """

    def __init__(
        self,
        listed_in: Path,
        audio_folder: Path | None,
        downloads: Sequence[Path],
        folders_first: Sequence[Path] = (),
    ) -> None:
        self._listed_in, self.audio_folder = listed_in, audio_folder
        home = audio_folder or listed_in
        self.download = next((each for each in downloads if home.is_relative_to(each)), None)
        """The download in which the audio must lie, as the hash covers no other file."""
        self._near = [*folders_first, _HERE, listed_in.parent]
        self._above = list(Path(abspath(listed_in)).parents[1 : 1 + FOLDERS_ABOVE])  # noqa: PTH100
        self._may_be_ambiguous = not (folders_first or self.download)
        self._old_prefix: tuple[str, ...] | None = None

    def find(self, name: str, place: str) -> Path:
        for spelling in _spellings(name):
            if path := self.as_spelled(spelling, place) or self._from_above(spelling):
                return path
        if self.download and not self.audio_folder and isfile(name):  # noqa: PTH113
            raise MissingFile(
                f"{place}: a downloaded table names the local file {name}. Download the table "
                "first, and name it by its path."
            )
        raise MissingFile(f"{place}: there is no file `{name}`{self._remedy()}")

    def as_spelled(self, name: str, place: str) -> Path | None:
        """The file of exactly this name, in one of the usual places."""
        if self.audio_folder:
            return self._within_audio_folder(self.audio_folder, name)
        path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        # A step that lists the audio it writes uses paths in its `work/out/`, which has since
        # become `out/`.
        if written := _WRITTEN_BY_STEP.fullmatch(name):
            outs = (each for each in self._listed_in.absolute().parents if each.name == "out")
            path = next((out / written[1] for out in outs if (out / written[1]).is_file()), path)
        if path.is_absolute():
            return path if self._is_usable(path) else None
        for folder in self._near:
            if self._is_usable(found := path if folder is _HERE else folder / path):
                if folder is _HERE and self._may_be_ambiguous:
                    self._refuse_namesake(path, place)
                self._above = []
                return found
        return None

    def _from_above(self, name: str) -> Path | None:
        for folder in () if self.audio_folder else self._above:
            if self._is_usable(folder / name):
                self._near, self._above = [folder], []
                return folder / name
        return None

    def _within_audio_folder(self, folder: Path, name: str) -> Path | None:
        """The list may be from another machine, so its paths may lose a prefix: always the same."""
        folder = folder.parent if isfile(folder) else folder  # noqa: PTH113 (A download of one file.)
        parts = PurePosixPath(name).parts
        for count in range(len(parts)):
            prefix, rest = parts[:count], PurePosixPath(*parts[count:])
            if rest.is_absolute() or ".." in rest.parts or self._old_prefix not in (None, prefix):
                continue
            if isfile(folder / rest):  # noqa: PTH113
                self._old_prefix = prefix
                return folder / rest
        return None

    def _is_usable(self, path: Path) -> bool:
        if self.download and not Path(abspath(path)).is_relative_to(abspath(self.download)):  # noqa: PTH100
            return False
        return isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long.)

    def _refuse_namesake(self, path: Path, place: str) -> None:
        other = self._listed_in.parent / path
        if isfile(other) and not filecmp.cmp(path, other, shallow=False):  # noqa: PTH113
            raise UserError(
                f"{place}: `{path}` could be {path.absolute()} or {other}, which differ. Set "
                "`audio_folder` to the folder that the paths start from."
            )
        self._may_be_ambiguous = False

    def _remedy(self) -> str:
        if self.audio_folder and self.audio_folder.is_file():
            return f' in {self.audio_folder}. To unpack an archive, add `member: "*"`.'
        if self.audio_folder:
            return f" in {self.audio_folder}. Fix the path, or `audio_folder`."
        if self.download:
            return (
                " in the download that lists it. Set `audio_folder` to the download that holds the "
                "audio."
            )
        return (
            ". Fix the path, or set `audio_folder`. Without that, a relative path starts from the "
            f"working directory, from {self._listed_in.parent} or from a folder above it."
        )


def stem_of(name: str) -> str:
    """The file's name without its suffix, in a path of Unix or Windows."""
    stem, _, suffix = name.rpartition("/")[2].rpartition(".")
    is_plain = stem and suffix and "\\" not in name and ":" not in name
    return stem if is_plain else PureWindowsPath(name).stem  # Planning asks for every utterance.


def _spellings(name: str) -> Iterator[str]:
    """The name, and then what it may be called by other systems, or with its suffix."""
    yield name
    slashed = name.replace("\\", "/")
    forms = dict.fromkeys(
        [slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    )
    yield from (form for form in forms if form != name)
    for form in forms:
        stem, suffix = splitext(form)  # noqa: PTH122
        if suffix.lower() in AUDIO_SUFFIXES:
            yield from (stem + each for each in (suffix.lower(), suffix.upper()) if each != suffix)
        else:
            yield from (form + each for each in AUDIO_SUFFIXES)
