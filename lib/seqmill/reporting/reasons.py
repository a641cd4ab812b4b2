"""Why a job must run: how it differs from the nearest one that has finished."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from seqmill.files.atomic import read_json
from seqmill.plan.variant import shown
from seqmill.store.folder import JobFolder
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job

# Levels of a job's settings that a config does not have.
HIDDEN_KEYS = ("sections", "settings", "parts")
# Jobs that differ in these have nothing to do with each other.
KINDS = ("family", "kind")


class Reasons:
    def __init__(self, results: Path, store: Freshness) -> None:
        self._results, self._store = results, store
        self._spec = cache(self._read_spec)
        self._finished = cache(self._list_finished)
        self._differences = cache(self._find_differences)

    def of(self, job: Job) -> tuple[list[str], float | None]:
        """The reasons, and the seconds that the nearest finished job took."""
        if record := self._store.record(job.address):
            return [self._why_again(job)], record.seconds
        candidates = [
            address
            for address in self._finished(job.step)
            if all(self._spec(address)["settings"].get(k) == job.settings.get(k) for k in KINDS)
        ]
        if not candidates:
            return ["nothing like it has finished"], None

        def distance(address: str) -> tuple[int, bool]:
            return len(self._differences(job, address)), self._spec(address)["label"] != job.label

        nearest = min(candidates, key=distance)
        record = self._store.record(nearest)
        return self._differences(job, nearest), record.seconds if record else None

    def _why_again(self, job: Job) -> str:
        store = self._store
        record = store.record(job.address)
        assert record is not None
        if not store.folder(job.address).is_whole(record):
            return "its result was purged or is incomplete"
        if not record.has_checksum(job.options.get("sha256")):
            return "its `sha256` has changed"
        for needed in job.inputs.values():
            now = store.record(needed.address)
            if now and now.digest != record.read.get(needed.address):
                return f"`{needed.label}` has a new result"
        return "a job that it reads must run again"

    def _read_spec(self, address: str) -> dict[str, Any]:
        return read_json(self._store.folder(address).spec_file) or {}

    def _list_finished(self, step: str) -> list[str]:
        """Newest first, so that of equally near jobs the latest is named."""
        folders = [
            folder
            for folder in JobFolder.all_in(self._results, step)
            if self._store.record(folder.address) and self._spec(folder.address)
        ]
        folders.sort(key=lambda folder: -folder.record_file.stat().st_mtime)
        return [folder.address for folder in folders]

    def _find_differences(self, job: Job, address: str) -> list[str]:
        """In the job itself and in all that it reads, so that the first cause is named."""
        if job.address == address:
            return []
        if not (old := self._spec(address)):
            return [f"`{job.label}` is new"]
        found = [
            *_changes(_leaves(old["settings"]), _leaves(job.settings), "{}"),
            *_changes(old["versions"], job.versions, "seqmill's version of {}"),
        ]
        for role, file in job.files.items():
            before = old["files"].get(role, {})
            if before.get("digest") != file.digest:
                was, now = _short(before.get("path", "")), _short(file.path)
                found.append(
                    f"{now} has changed" if was == now else f"file: {was or 'none'} → {now}"
                )
        for role in dict.fromkeys([*job.inputs, *old["inputs"]]):
            if role not in job.inputs:
                found.append(f"it no longer reads `{role}`")
            elif role not in old["inputs"]:
                found.append(f"it reads `{job.inputs[role].label}`")
            else:
                found += self._differences(job.inputs[role], old["inputs"][role])
        return list(dict.fromkeys(found))


def _leaves(value: Any, path: tuple[str, ...] = ()) -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {str(index) if len(value) > 1 else "": item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return {".".join(key for key in path if key and key not in HIDDEN_KEYS): value}
    inner = (_leaves(item, (*path, key)) for key, item in value.items() if key != "$file")
    return {key: leaf for leaves in inner for key, leaf in leaves.items()}


def _changes(before: dict[str, Any], now: dict[str, Any], name: str) -> Iterator[str]:
    for key in dict.fromkeys([*now, *before]):
        was, is_now = (shown(side.get(key, "default")) for side in (before, now))
        if was != is_now:
            yield f"{name.format(key)}: {was} → {is_now}"


def _short(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
