"""Decides which of the files that a running job touches it depends on, and notes those."""

import os
import re
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib.util import source_from_cache
from pathlib import Path

from seqmill.engine.store.digests import Digests
from seqmill.engine.store.folder import JobFolder, in_project, jobs_holding
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.opened.files import (
    EXISTS,
    LIST,
    READ,
    fingerprint_now,
    is_users,
    is_written_by_a_job,
    note_written_by_a_job,
    path_at,
    paths_given,
    place_of,
)
from seqmill.engine.store.opened.journal import NAMED, TEXT, WROTE, append_opened, read_journal
from seqmill.errors import UserError
from seqmill.files.streams import list_files


class Observer:
    def __init__(self, folder: JobFolder, spec: JobSpec) -> None:
        self._spec, self._work, self._results = spec, folder.work.absolute(), folder.results
        self._files = {role: Path(file["path"]) for role, file in spec.files.items()}
        self._planned_ns = spec.planned_ns or time.time_ns()
        self._digests = Digests(folder.results)
        # Now, because the first call writes a file under a lock, and would wait for itself if it
        # were observed.
        self._temporary = tempfile.gettempdir()
        scratch = os.environ.get("SEQMILL_SCRATCH")
        stores = [folder.results / "store", *([Path(scratch).expanduser()] if scratch else [])]
        self._stores = {form for each in stores for form in (_absolute(each), each.resolve())}
        self._seen = {(WROTE, place) for place in read_journal(folder.work)[WROTE]}

    def read(self, path: Path) -> None:
        if path.parent.name == "__pycache__":
            with suppress(ValueError):
                path = Path(source_from_cache(str(path)))
        path = _absolute(path)
        if not (place := self._new_place(READ, path)) or path in self.hashed_files:
            return
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file may raise.)
            self.looked_for(path)
            return
        self._check_is_no_result(path)
        if self.has_changed(path) and not is_written_by_a_job(self._results, path):
            if self._is_temporary(path):
                return
            raise UserError(
                f"{place}, which it reads, has changed since this job was planned. Run the "
                "pipeline again."
            )
        self._append(READ, path, place)

    def looked_for(self, path: Path) -> None:
        """Programs probe many places, so only files in the project count."""
        path = _absolute(path)
        place = self._new_place(EXISTS, path)
        if not place or place.startswith("/") or "__pycache__" in path.parts:
            return
        if not (path in self.hashed_files or self._is_among_results(path) or os.path.isdir(path)):  # noqa: PTH112
            self._append(EXISTS, path, place)

    def listed(self, folder: Path) -> None:
        folder = _absolute(folder)
        place = "." if folder == Path.cwd() else self._new_place(LIST, folder)
        if place and not self._is_among_results(folder):
            with suppress(OSError):
                names = os.listdir(folder)  # noqa: PTH208
                modules = (any(folder.glob(pattern)) for pattern in ("*.py", "*/__init__.py"))
                append_opened(self._work, LIST, place, [names, place == "." or any(modules)])

    def named(self, path: Path) -> None:
        path = _absolute(path)
        if not os.path.exists(path):  # noqa: PTH110
            self.looked_for(path)
        elif path in self.hashed_files or _absolute(self._results).is_relative_to(path):
            return
        elif place := self._new_place(NAMED, path):
            append_opened(self._work, NAMED, place, fingerprint_now(READ, path, self._digests))

    def wrote(self, path: Path) -> None:
        path = _absolute(path)
        if place := self._new_place(WROTE, path):
            append_opened(self._work, WROTE, place)
        if not (self._is_temporary(path) or self._is_stored(path)) and is_users(path):
            note_written_by_a_job(self._results, path)

    def mentioned(self, texts: Iterable[str]) -> None:
        for text in sorted(text for text in texts if re.fullmatch(r"\S*\.\w+", text)):
            append_opened(self._work, TEXT, text)

    def check_is_an_input(self, path: Path) -> None:
        """Refuse a step that reads another job's result straight from the store, as through
        `seqmill predict base`. Nothing would run it again when that name gets a new result."""
        other = JobFolder.holding(path) if self._is_stored(path) else None
        is_named = other and other.step in ("train", "package", "decode", "score", "step")
        if other and is_named and other.address not in self._ancestors:
            spec = other.last_spec()
            raise _unnamed_result(f"the result of `{spec.label if spec else other.address}`")

    @cached_property
    def _ancestors(self) -> set[str]:
        files = [*self._files.values(), *paths_given(self._spec.settings)]
        waiting, found = [*jobs_holding(files, self._results), *self._spec.inputs.values()], set()
        while waiting:
            if (address := waiting.pop()) not in found:
                found.add(address)
                record = JobFolder.at(self._results, address).record()
                waiting += record.read if record else ()
        return found

    def forget_named_outputs(self) -> None:
        """A file that was only named, and has changed meanwhile, was written by a library."""
        journal, digests = read_journal(self._work), Digests(self._results)
        for kind, found in ((READ, journal[NAMED]), (EXISTS, journal[EXISTS])):
            for place in found.keys() - journal[READ].keys():
                if fingerprint_now(kind, path_at(place, self._files), digests) != found[place]:
                    append_opened(self._work, WROTE, place)

    def has_changed(self, path: Path) -> bool:
        """Whether the file is gone, or was modified after the job was planned."""
        try:
            status = path.stat()
        except OSError:
            return True
        # Both times, as a new hard link sets one, and an archive may put the other in the future.
        return self._planned_ns < min(status.st_mtime_ns, status.st_ctime_ns)

    def _append(self, kind: str, path: Path, place: str) -> None:
        append_opened(self._work, kind, place, fingerprint_now(kind, path, self._digests))

    def _new_place(self, kind: str, path: Path) -> str | None:
        """None if the file is not the user's, has been noted, or is the job's own."""
        if (kind, str(path)) in self._seen:
            return None
        self._seen.add((kind, str(path)))
        if self._is_stored(path) or not is_users(path):
            return None
        place = place_of(path, self._files)
        if any((WROTE, str(each)) in self._seen for each in (place, *Path(place).parents)):
            return None
        self._seen.add((kind, place))
        return place

    @cached_property
    def hashed_files(self) -> set[Path]:
        """The files that the job's hash or its code covers."""
        found = list(map(Path, self._spec.frozen))
        for path in self._files.values():
            with suppress(UserError):
                found += list_files(path)
        return {*map(_absolute, found), *map(Path.resolve, found)}

    def _is_temporary(self, path: Path) -> bool:
        """Libraries share caches there between jobs."""
        return path.is_relative_to(self._temporary) and not path.is_relative_to(Path.cwd())

    def _is_stored(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._stores))

    def _is_among_results(self, path: Path) -> bool:
        return path.is_relative_to(_absolute(self._results))

    def _check_is_no_result(self, path: Path) -> None:
        """Nothing would make the job wait for a result that it does not name."""
        links = (_absolute(self._results) / kind for kind in ("experiments", "steps"))
        named = paths_given(self._spec.settings)
        if any(map(path.is_relative_to, links)) and not any(map(path.is_relative_to, named)):
            raise _unnamed_result(in_project(path))


def _unnamed_result(what: str) -> UserError:
    return UserError(
        f"it reads {what}, which another job writes. Name that in its `inputs` or `params`, as in "
        "`{experiment: base, output: test.hyp}`."
    )


def _absolute(path: Path) -> Path:
    """Without `..`, but with its links, since a link may later point elsewhere."""
    return path.resolve() if ".." in path.parts else path.absolute()
