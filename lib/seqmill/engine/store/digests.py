"""Digests of files, remembered so that planning reads no unchanged file twice."""

import hashlib
import os
import time
from pathlib import Path

from seqmill.engine.store.job import hash_of
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object, write_json
from seqmill.files.streams import is_pattern, list_files

# File timestamps are coarse. A file that changed this recently could change again and keep its
# timestamps, so its digest is not cached.
SETTLED_AFTER_NS = 2_000_000_000


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def signature(status: os.stat_result) -> list[int]:
    # Includes ctime because, unlike mtime, no program can set it back.
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


class Digests:
    """The sha256 digests of the user's files and folders, cached in `store/digests.json`."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self._path = results / "store" / "digests.json"
        self._known: dict[str, list] = read_json_object(self._path)
        self._this_run: dict[Path, str] = {}
        self._learned = False

    def of(self, path: Path) -> str:
        if path not in self._this_run:
            try:
                self._this_run[path] = self._of_folder(path) if path.is_dir() else self._of(path)
            except OSError as error:
                raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
        return self._this_run[path]

    def save(self) -> None:
        if self._learned:
            write_json(self._path, self._known)

    def _of_folder(self, folder: Path) -> str:
        files = list_files(folder)
        return hash_of({file.relative_to(folder).as_posix(): self._of(file) for file in files})

    def _of(self, path: Path) -> str:
        if is_pattern(path):
            return hash_of(list(map(self._of, list_files(path))))
        key, status = str(path.resolve()), path.stat()
        *remembered, digest = self._known.get(key, [None])
        if remembered != signature(status):
            settled = time.time_ns() - status.st_ctime_ns > SETTLED_AFTER_NS
            digest = sha256(path)
            if settled:
                self._known[key] = [*signature(status), digest]
                self._learned = True
        return digest
