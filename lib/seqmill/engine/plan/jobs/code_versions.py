"""Gives a job an address of its own for each version of its code.

A job's hash leaves out its code. The first version that runs gets the folder that the hash names.
After an edit, the job gets the next version number, and so the next address. All later jobs then
get new hashes too, and undoing the edit leads back to the old folders.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import count
from pathlib import Path

from seqmill.engine.plan.registry import last_used
from seqmill.engine.store.code.fingerprints import RememberedSources, code_of
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.digests import Digests
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import SHARED_DIGITS, Job, hash_of
from seqmill.engine.store.provenance import Edits, Provenance, Sources, provenances_of
from seqmill.engine.store.record import Record
from seqmill.own_code import is_seqmills


def sources_of(job: Job) -> Sources:
    files = {role: Path(file.path) for role, file in job.files.items()}
    return Sources(job.code, files, job.settings)


class CodeVersions:
    def __init__(
        self,
        digests: Digests,
        store: Freshness | None = None,
        settled: Mapping[str, Job] | None = None,
        *,
        accepting: bool = False,
    ) -> None:
        """`settled` has the jobs that a running command has decided on, by their first hash. With
        `accepting`, a job keeps the version that was last used, whatever has been edited since."""
        self.edits = Edits(digests.results, digests)
        self._store = store or Freshness(digests.results)
        self._settled, self._accepting = settled or {}, accepting
        self._sources = RememberedSources(digests.results)
        self._code_of = cache(code_of)
        self._folders_of = cache(self._list_folders)

    def choose(self, job: Job) -> None:
        """Set the job's code, and the version whose folder holds for it, or else a new one."""
        if earlier := self._settled.get(job.first_hash):
            job.code, job.code_version = earlier.code, earlier.code_version
            return
        job.code = self._code_of(job.step, job.modules)
        record = self._store.record(f"{job.step}/{job.first_hash}")
        if record and not record.opened and self._has_same_code(job, record):
            return  # The usual case.
        sources = sources_of(job)
        used = {
            version: provenances
            for version in self._versions_of(job)
            if (provenances := self._provenances(self._folder(job, version)))
        }
        edits = {version: self.edits.fewest(each, sources) for version, each in used.items()}

        def rank(version: int) -> tuple[object, ...]:
            folder = self._folder(job, version)
            is_finished = self._store.record(folder.address) is not None
            is_unused = folder.address not in self._last_used
            recency = (-_last_use(folder), is_unused, -folder.finished_at())
            if edits[version]:  # The user accepts the edits to what they last ran, finished or not.
                return 1, *recency
            # After an upgrade, versions that differ only in seqmill's own code all hold.
            distance = len(used[version][-1].code.items() ^ job.code.items())
            return 0 if is_finished else 2, distance, *recency

        holding = [version for version in used if self._accepting or not edits[version]]
        if holding:
            job.code_version = min(holding, key=rank) if holding[1:] else holding[0]
        else:
            job.code_version = next(version for version in count() if version not in used)
        job.edits = edits.get(job.code_version, min(edits.values(), key=len, default=[]))

    def _has_same_code(self, job: Job, record: Record) -> bool:
        if record.release == this_release():
            return record.code == job.code
        is_built_in = job.step != "step" and all(map(is_seqmills, job.modules))
        return is_built_in and len(self._versions_of(job)) == 1 and self.edits.is_baseline(job.code)

    def note_use(self, job: Job) -> None:
        """Note that this project has asked for the job, if `seqmill accept` will have a choice."""
        if job.code_version or len(self._versions_of(job)) > 1:
            with suppress(OSError):
                _use_marker(self._folder(job, job.code_version)).touch()

    def remember(self) -> None:
        self.edits.save_baseline()
        self._sources.save()

    def _provenances(self, folder: JobFolder) -> list[Provenance]:
        """What the folder holds, or else what another command has queued it with."""
        if found := provenances_of(folder, self._store.record(folder.address)):
            return found
        queued = filter(None, map(folder.last_spec, folder.requested_by()))
        return [Provenance(each.release, each.code) for each in queued if each.code is not None]

    def _folder(self, job: Job, version: int) -> JobFolder:
        return self._store.folder(f"{job.step}/{job.hash_of_code_version(version)}")

    def _versions_of(self, job: Job) -> list[int]:
        names = self._folders_of(job.step).get(job.first_hash[:SHARED_DIGITS], ())
        return sorted(map(job.code_version_of_hash, names))

    def _list_folders(self, step: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        with suppress(OSError):
            for name in os.listdir(self._store.results / "store" / step):  # noqa: PTH208 (Speed.)
                if re.fullmatch("[0-9a-f]{16}", name):
                    found[name[:SHARED_DIGITS]].append(name)
        return found

    @cached_property
    def _last_used(self) -> set[str]:
        return last_used(self._store.results)


def _use_marker(folder: JobFolder) -> Path:
    return folder.path / f"used.{hash_of(str(Path.cwd()))}"


def _last_use(folder: JobFolder) -> int:
    marker = _use_marker(folder)
    return marker.stat().st_mtime_ns if marker.exists() else 0
