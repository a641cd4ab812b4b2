"""Hashing a file that lists other files, such as a manifest of audio, by what it lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from seqmill.engine.store.digests import signature
from seqmill.errors import UserError
from seqmill.settings import checked

IDENTITY_FILE = "identity"


@dataclass(frozen=True)
class Listing:
    """Settings that have a method `identity(digest_of)`, kept as plain data to fit in a job's
    spec."""

    settings_class: str
    settings: dict[str, Any]

    def identity(self, digest_of: Callable[[Path], str]) -> str:
        """A digest of the list, in which `digest_of(path)` stands for each file that it names."""
        listed: Any = checked(resolve_name(self.settings_class), self.settings)
        try:
            return listed.identity(cache(digest_of))
        except OSError as error:
            raise UserError(f"cannot read {error.filename}: {error.strerror}") from None

    def survey(self) -> tuple[str, int]:
        """Return (a stamp that changes whenever a listed file does, the files' total size in
        bytes). The listed files are not opened."""
        sizes = []

        def look_at(path: Path) -> str:
            status = path.stat()
            sizes.append(status.st_size)
            return str(signature(status))

        return self.identity(look_at), sum(sizes)
