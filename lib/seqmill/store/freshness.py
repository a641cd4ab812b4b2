"""Whether a stored result can be served, judged by digests alone and never by file times."""

from pathlib import Path

from seqmill.store.folder import JobFolder, Record


class Freshness:
    """A view of the store at one moment. Each record is read once."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self._folders: dict[str, JobFolder] = {}
        self._records: dict[str, Record | None] = {}
        self._consistent: dict[str, bool] = {}
        self._whole: dict[str, bool] = {}

    def folder(self, address: str) -> JobFolder:
        if address not in self._folders:
            self._folders[address] = JobFolder.at(self._results, address)
        return self._folders[address]

    def record(self, address: str) -> Record | None:
        if address not in self._records:
            self._records[address] = self.folder(address).record()
        return self._records[address]

    def is_fresh(self, address: str) -> bool:
        """Whether the job's `out/` is whole, and what it read is still what its inputs record."""
        if address not in self._whole:
            record = self.record(address)
            self._whole[address] = record is not None and self.folder(address).is_whole(record)
        return self._whole[address] and self.is_consistent(address)

    def is_consistent(self, address: str) -> bool:
        """Whether no input has changed since the job ran, all the way up.

        An input that was purged has not changed: a model outlives the data that it learned from.
        """
        if address not in self._consistent:
            record = self.record(address)
            self._consistent[address] = record is None or all(
                self._has_digest(needed, digest) and self.is_consistent(needed)
                for needed, digest in record.read.items()
            )
        return self._consistent[address]

    def _has_digest(self, address: str, digest: str) -> bool:
        record = self.record(address)
        return record is None or record.digest == digest
