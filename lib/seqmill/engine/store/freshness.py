"""Whether a stored result is intact and up to date. Digests decide, never file times."""

from functools import cache, partial
from pathlib import Path

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import has_kept_files, is_whole
from seqmill.engine.store.old_formats.corrections import suspected_fault


class Freshness:
    """A view of the store at one moment. Each record is read once."""

    def __init__(self, results: Path, *, remember: bool = False) -> None:
        """With `remember`, update `stamps.json` after checking a file, so that it is not read
        again."""
        self.results, self._remember = results, remember
        self.folder = cache(partial(JobFolder.at, results))
        self.record = cache(lambda address: self.folder(address).record())
        self.is_whole = cache(self._is_whole)
        self.is_consistent = cache(self._is_consistent)

    def is_fresh(self, address: str) -> bool:
        """Whether the job's `out/` is intact and none of its inputs has changed since it ran."""
        return self.is_consistent(address) and self.is_whole(address)

    def _is_whole(self, address: str) -> bool:
        folder, record = self.folder(address), self.record(address)
        return record is not None and is_whole(folder, record, remember=self._remember)

    def has_kept_files(self, address: str) -> bool:
        """Whether the job's `kept/` files, which survive a purge of `out/`, are intact and
        current."""
        record = self.record(address)
        return (
            record is not None
            and self.is_consistent(address)
            and has_kept_files(self.folder(address), record, remember=self._remember)
        )

    def _is_consistent(self, address: str) -> bool:
        """Whether no direct or indirect input has changed since the job ran, and none of those
        results is one that an earlier release may have got wrong.

        A purged input does not count as changed, so a model stays valid without its training data.
        """
        if (record := self.record(address)) is None:
            return True
        return not self.is_suspect(address) and all(
            self._has_digest(needed, digest) and self.is_consistent(needed)
            for needed, digest in record.read.items()
        )

    def is_suspect(self, address: str) -> bool:
        """Whether an earlier release may have got the job's own result wrong."""
        record = self.record(address)
        return bool(record and suspected_fault(self.folder(address), record))

    def _has_digest(self, address: str, digest: str) -> bool:
        record = self.record(address)
        return record is None or record.digest == digest
