"""How audio enters hashes: by content and without its paths, whichever file lists it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from seqmill.corpora.speech.part import SpeechPart
from seqmill.errors import UserError
from seqmill.families.family import reference_to
from seqmill.files.transfer import verify
from seqmill.settings import File, Settings, attach_files, detach_files
from seqmill.store.digests import Digests
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job, LocalFile, with_ancestors
from seqmill.store.listings import IDENTITY_FILE, Listing

# Planning, which may be on a login node, reads no more audio than this for a part. A job does.
MOST_BYTES_READ = 256 << 20


@dataclass(frozen=True)
class ListFile:
    """One of the files of a part, which together list audio."""

    file: File
    part: SpeechPart


def with_lists(
    settings: Settings, files: dict[str, File], prefix: str = ""
) -> dict[str, File | ListFile]:
    """The files of the settings by role, with those marked that list audio on this machine."""
    marked: dict[str, File | ListFile] = dict(files)
    for place, part in _parts_within(settings, prefix) if files else ():
        own = detach_files(part, place)[1]
        if remote := [role for role, file in own.items() if file.member or not file.path]:
            if part.sound_lies == "anywhere":
                raise UserError(
                    f"`{remote[0].removeprefix(place)}` names audio files, so it must be a plain "
                    "path. Download or unpack it first."
                )
        elif part.sound_lies != "in its file":
            marked |= {role: ListFile(own[role], part) for role in own.keys() & files.keys()}
    return marked


def _parts_within(value: Any, place: str) -> Iterator[tuple[str, SpeechPart]]:
    if isinstance(value, SpeechPart):
        yield place, value
    elif isinstance(value, Settings | tuple):
        for key, inner in value if isinstance(value, Settings) else enumerate(value):
            yield from _parts_within(inner, f"{place}{key}.")


class Listings:
    """Finds each part's identity. Until a large part's `digest` job has run, it is unknown: jobs
    that need it then have that job as an input, and provisional hashes under which none may run."""

    def __init__(self, digests: Digests, add_job: Callable[[Job], Job]) -> None:
        self._digests, self._add_job = digests, add_job
        self._store = Freshness(digests.results)
        self._known: dict[SpeechPart, tuple[LocalFile, Job | None]] = {}

    def supply(self, job: Job, role: str, listed: ListFile) -> None:
        if listed.part not in self._known:
            self._known[listed.part] = self._identify(listed)
        identified, awaited = self._known[listed.part]
        job.files[role] = replace(identified, path=str(_path_of(listed.file)))
        if listed.file.sha256:
            verify(_path_of(listed.file), listed.file.sha256)
        if awaited:
            job.inputs[f"digest:{role}"] = awaited

    def _identify(self, listed: ListFile) -> tuple[LocalFile, Job | None]:
        plain, files = detach_files(listed.part)
        paths = {role: _path_of(file) for role, file in files.items()}
        listing = Listing(reference_to(type(listed.part)), attach_files(plain, paths))
        stamp, size = listing.survey()
        stamped = LocalFile(str(_path_of(listed.file)), stamp, asdict(listing), stamp)
        if size <= MOST_BYTES_READ:
            return replace(stamped, digest=listing.identity(self._digests.of)), None

        label = f"digest the audio of {listed.file.path}"
        job = Job("digest", {}, {}, files={"list": stamped}, label=label, options={"bytes": size})
        job = self._add_job(job)
        if not self._store.is_fresh(job.address):
            return stamped, job
        identity = (self._store.folder(job.address).out / IDENTITY_FILE).read_text("utf-8")
        return replace(stamped, digest=identity), None


def _path_of(file: File) -> Path:
    return file.local.expanduser().absolute()


def awaited_digests(jobs: Iterable[Job]) -> list[Job]:
    """The jobs that must run before these can be planned for good."""
    return [job for job in with_ancestors(jobs) if job.step == "digest"]
