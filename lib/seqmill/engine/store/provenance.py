"""What a stored result was made with, beyond its hash, and whether that is still the same.

That is the job's code, and the files that the user's code opened (`opened.py`). Neither is in the
hash, so that an upgrade of seqmill finds the old results.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import msgspec

from seqmill.engine.store.code.fingerprints import code_of, fingerprints_of_seqmill
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.digests import Digests
from seqmill.engine.store.folder import JobFolder, in_project
from seqmill.engine.store.job import CODE_ROLE, JobSpec
from seqmill.engine.store.old_formats.format_2 import NOT_WATCHED_BY, files_probably_read
from seqmill.engine.store.opened.files import (
    ABSENT,
    READ,
    fingerprint_now,
    is_written_by_a_job,
    path_at,
    paths_given,
)
from seqmill.engine.store.opened.journal import read_opened
from seqmill.engine.store.record import Record
from seqmill.files.atomic import read_json_object, write_json
from seqmill.own_code import is_seqmills


@dataclass(frozen=True)
class Provenance:
    release: str
    code: dict[str, str]
    """The fingerprint of each module."""
    opened: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> "Provenance":
        return cls(record.release, record.code, record.opened)


@dataclass(frozen=True)
class Sources:
    """What a job would be made with now."""

    code: dict[str, str]
    files: dict[str, Path]
    """The files that its hash covers, by role."""
    settings: dict[str, Any]

    @classmethod
    def of(cls, spec: JobSpec) -> "Sources":
        code = code_of(spec.step, spec.modules) if spec.code is None else spec.code
        files = {role: Path(file["path"]) for role, file in spec.files.items()}
        return cls(code, files, spec.settings)


def provenances_of(folder: JobFolder, record: Record | None) -> list[Provenance]:
    """What the folder's result, or else its unfinished attempt, was made with, followed by all that
    `seqmill accept` has declared to give the same result. Empty if the folder holds neither."""
    if record:
        return [Provenance.of(record), *_noted(folder, record.attempt)]
    if attempt := folder.attempt():
        return provenances_of_attempt(folder, attempt)
    return _noted(folder)[-1:] if folder.out.is_dir() else []  # Its record is lost.


def provenances_of_attempt(folder: JobFolder, attempt: dict[str, Any]) -> list[Provenance]:
    begun = Provenance(attempt.get("release", "0.2.0"), attempt["code"], read_opened(folder.work))
    return [begun, *_noted(folder, attempt["id"])]


def note_provenance(folder: JobFolder, attempt: str, provenance: Provenance) -> None:
    """Note that the result of this attempt also holds for that code and those files."""
    noted = [each for each in _noted(folder, attempt) if each != provenance]
    stored = {"attempt": attempt, "provenances": list(map(asdict, [*noted, provenance]))}
    write_json(folder.provenance_file, stored, durable=True)


def copy_provenances(source: JobFolder, destination: JobFolder) -> None:
    if stored := read_json_object(source.provenance_file):
        write_json(destination.provenance_file, stored)


def _noted(folder: JobFolder, attempt: str | None = None) -> list[Provenance]:
    stored = read_json_object(folder.provenance_file)
    if not stored or attempt not in (None, stored.get("attempt")):
        return []
    try:
        return msgspec.convert(stored.get("provenances"), list[Provenance])
    except msgspec.ValidationError:
        return []


def baseline_file(results: Path) -> Path:
    return results / "store" / "baselines" / f"{this_release()}.json"


class Edits:
    """Finds what has been edited since a result was made.

    seqmill's own modules count only within one release. For an older result, they are compared with
    the baseline: the modules as they were when this release first met an older result in the store.
    So an upgrade redoes nothing, and an edit after it does. Older releases did not note what a job
    opened, so the same goes for the files that its `params` and its code mention.
    """

    def __init__(self, results: Path, digests: Digests | None = None) -> None:
        self._results, self._given_digests = results, digests
        self._baseline_file = baseline_file(results)
        self._first_seen: dict[str, str] = {}
        self._mentions = cache(partial(files_probably_read, results))

    def since(self, made: Provenance, sources: Sources) -> list[str]:
        """The modules and files that differ. Empty if the result holds for the sources."""
        if made.release != this_release():
            made = self._in_this_release(made, sources)
        modules = []
        if made.code != sources.code:
            differing = {module for module, _ in made.code.items() ^ sources.code.items()}
            modules = sorted(differing, key=lambda name: (is_seqmills(name), name))
        files = [key for key, was in made.opened.items() if self._differs(key, was, sources)]
        paths = (path_at(key.partition(":")[2], sources.files) for key in files)
        return list(dict.fromkeys([*map(file_of, modules), *map(in_project, paths)]))

    def fewest(self, provenances: list[Provenance], sources: Sources) -> list[str]:
        return min((self.since(each, sources) for each in provenances), key=len, default=[])

    def in_folder(self, folder: JobFolder, record: Record | None, sources: Sources) -> list[str]:
        if record and not self.since(Provenance.of(record), sources):
            return []  # The usual case, which needs no further file.
        return self.fewest(provenances_of(folder, record), sources)

    def as_now(self, made: Provenance, sources: Sources) -> Provenance:
        """The provenance that the same work would have now."""
        opened = self._in_this_release(made, sources).opened
        now = {key: self._fingerprint(key, sources, was) for key, was in opened.items()}
        return Provenance(this_release(), sources.code, now)

    def is_baseline(self, code: dict[str, str]) -> bool:
        return code.items() <= self._baseline.items()

    def save_baseline(self) -> None:
        if self._first_seen:
            stored = read_json_object(self._baseline_file) or fingerprints_of_seqmill()
            write_json(self._baseline_file, self._first_seen | stored, durable=True)
            self._first_seen = {}

    @cached_property
    def _baseline(self) -> dict[str, str]:
        return read_json_object(self._baseline_file)

    @cached_property
    def _digests(self) -> Digests:
        return self._given_digests or Digests(self._results)

    def _at_first(self, name: str, now: str) -> str:
        return self._baseline.get(name) or self._first_seen.setdefault(name, now)

    def _in_this_release(self, made: Provenance, sources: Sources) -> Provenance:
        # Releases also differ in the modules that they list, so only today's list counts.
        code = {
            name: self._at_first(name, now) if is_seqmills(name) else made.code.get(name, now)
            for name, now in sources.code.items()
        }
        if made.release not in NOT_WATCHED_BY:
            return replace(made, code=code)
        modules = tuple(name for name in sources.code if not is_seqmills(name))
        scripts = tuple(path for role, path in sources.files.items() if role.startswith(CODE_ROLE))
        named = [*paths_given(sources.settings), *self._mentions(modules, scripts)]
        keys = [
            f"{READ}:{in_project(path)}" for path in named if path not in sources.files.values()
        ]
        opened = {key: self._at_first(key, self._fingerprint(key, sources)) for key in keys}
        return replace(made, code=code, opened=opened)

    def _fingerprint(self, key: str, sources: Sources, before: str = "") -> str:
        kind, _, place = key.partition(":")
        return fingerprint_now(kind, path_at(place, sources.files), self._digests, before)

    def _differs(self, key: str, was: str, sources: Sources) -> bool:
        if (now := self._fingerprint(key, sources, was)) == was:
            return False
        # A result stays valid when its raw data is moved away or lies on another machine, and when
        # a cache is deleted.
        place = key.partition(":")[2]
        return now != ABSENT or not (
            place.startswith("/")
            or not all(map(Path.exists, sources.files.values()))
            or is_written_by_a_job(self._results, Path(place))
        )


def file_of(module: str) -> str:
    return module.replace(".", "/") + ".py"
