"""Where an utterance's audio can come from: a file, an archive, a command or memory."""

import re
import shlex
import subprocess
import tarfile
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from glob import glob
from hashlib import sha256
from os.path import expanduser, expandvars, isfile
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES, reporting_damage
from seqmill.files.streams import open_binary
from seqmill.wording import counted

MAX_RECORDING_BYTES = 1 << 32
_NEXT_IN_ARCHIVE = re.compile(rb"\Z|\S+ (RIFF|AUDIO)")
_EMPTY_WAV_BYTES = 128
_UNKNOWN_SIZE = 0x7FFF0000

DigestOf = Callable[[Path], str]


class Source(Hashable, Protocol):
    def read(self) -> bytes:
        """An audio file, or a .npy file of features."""

    def identity(self, digest_of: DigestOf) -> object:
        """Plain data that determines what `read` returns, with each path replaced by its digest."""


class MissingFile(UserError):
    """A list names a file that is not there."""


@dataclass(frozen=True)
class WholeFile:
    path: Path

    def read(self) -> bytes:
        with open_binary(self.path) as stream:
            return _read_all(stream)

    def identity(self, digest_of: DigestOf) -> object:
        return digest_of(self.path)


@dataclass(frozen=True)
class TarMember:
    archive: Path
    member: str

    def read(self) -> bytes:
        status = self.archive.stat()
        with reporting_damage(self.archive):
            opened, files = _open_tar(self.archive, status.st_ino, status.st_ctime_ns)
            found = files.get(PurePosixPath(self.member))
            if found is None or (stream := opened.extractfile(found)) is None:
                raise MissingFile(f"{self.archive} holds no file `{self.member}`. Check the name.")
            return _read_all(stream)

    def identity(self, digest_of: DigestOf) -> object:
        return [digest_of(self.archive), self.member]


@dataclass(frozen=True)
class ArkEntry:
    """A matrix or an audio file within a Kaldi archive."""

    archive: Path
    offset: int
    ranges: tuple[tuple[int, int] | None, ...] = ()
    """The first and last row to take, and then the first and last column. None takes all."""

    def read(self) -> bytes:
        from seqmill.files.matrices import read_kaldi_matrix, read_npy, to_npy  # Needs numpy.

        with self.archive.open("rb") as file:
            file.seek(self.offset)
            head = file.read(8)
            file.seek(self.offset)
            if head.startswith((b"RIFF", b"AUDIO")):
                if any(self.ranges):
                    raise UserError("a range in brackets cannot cut audio. Use a file `segments`.")
                return _read_wav(file) if head.startswith(b"RIFF") else _read_sized(file, b"AUDIO")
            is_npy = head.startswith(b"NPY")
            matrix = read_npy(_read_sized(file, b"NPY")) if is_npy else read_kaldi_matrix(file)
        # Kaldi lets a range of rows overshoot a little, as it is rounded from times.
        for ends, size, slack in zip(self.ranges, matrix.shape, (3, 0), strict=False):
            if ends and not ends[0] <= ends[1] < size + slack:
                raise UserError(
                    f"its range {ends[0]}:{ends[1]} is not within its matrix of the shape "
                    f"{matrix.shape}. Fix the range."
                )
        wanted = (slice(ends[0], ends[1] + 1) if ends else slice(None) for ends in self.ranges)
        return to_npy(matrix[tuple(wanted)])

    def identity(self, digest_of: DigestOf) -> object:
        return [digest_of(self.archive), self.offset, self.ranges]


def _read_wav(archive: IO[bytes]) -> bytes:
    head = archive.read(8)
    if (size := int.from_bytes(head[4:], "little")) < _UNKNOWN_SIZE:
        content = head + archive.read(size)
        if size > _EMPTY_WAV_BYTES or _NEXT_IN_ARCHIVE.match(archive.read(1024)):
            return content
    raise UserError(
        "its WAV header does not say where it ends in the archive. Write the archive again, with "
        "Kaldi's wav-copy."
    )


def _read_sized(archive: IO[bytes], mark: bytes) -> bytes:
    """An entry as ESPnet's kaldiio writes it: a mark, the size of a size, that size, and a file."""
    width = int.from_bytes(archive.read(len(mark) + 1)[len(mark) :])
    size = int.from_bytes(archive.read(width), "little")
    if size > MAX_RECORDING_BYTES or len(content := archive.read(size)) < size:
        raise UserError("the archive ends within this entry. Download or copy it again.")
    return content


@dataclass(frozen=True)
class Command:
    """A shell command that prints an audio file."""

    line: str

    def read(self) -> bytes:
        shell = ["bash", "-o", "pipefail", "-c", self.line]
        done = subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode or not done.stdout:
            said = done.stderr.decode(errors="backslashreplace").strip().splitlines()[-1:]
            raise UserError(
                f"the command `{self.line}` ended with status {done.returncode} after "
                f"{counted(len(done.stdout), 'byte')} of audio. Try it in a shell. "
                f"{''.join(said)}".strip()
            )
        return done.stdout

    def identity(self, digest_of: DigestOf) -> object:
        # The command is not run for this. The hash covers its text and the files that it names.
        words = shlex.shlex(self.line, posix=True, punctuation_chars=True)
        words.whitespace_split, words.commenters = True, ""
        try:
            parts = [part for word in words for part in re.split(r"^([\w-]+=)", word) if part]
        except ValueError:  # The shell will say what is wrong with it.
            return self.line
        return [list(map(digest_of, _files_named_by(part))) or part for part in parts]


def _files_named_by(word: str) -> list[Path]:
    """The existing files that the word names, after expanding `~`, variables and globs."""
    expanded = expanduser(expandvars(word))  # noqa: PTH111
    names = [word] if isfile(word) else sorted(glob(expanded))  # noqa: PTH113, PTH207
    return [Path(name) for name in filter(isfile, names)]


@dataclass(frozen=True)
class InMemory:
    content: bytes

    def read(self) -> bytes:
        return self.content

    def identity(self, digest_of: DigestOf) -> object:
        return sha256(self.content).hexdigest()


def _read_all(stream: IO[bytes]) -> bytes:
    content = bytearray()
    while block := stream.read(BLOCK_BYTES):
        content += block
        if len(content) > MAX_RECORDING_BYTES:
            raise UserError(
                f"the recording is over the limit of {MAX_RECORDING_BYTES:,} bytes. Divide it."
            )
    return bytes(content)


@lru_cache(maxsize=16)
def _open_tar(
    archive: Path, *version: int
) -> tuple[tarfile.TarFile, dict[PurePosixPath, tarfile.TarInfo]]:
    """The archive is kept open, or reading each member would decompress it from the start."""
    opened = tarfile.open(archive)  # noqa: SIM115
    return opened, {PurePosixPath(member.name): member for member in opened if member.isfile()}
