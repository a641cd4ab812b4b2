"""How speech corpora are hashed: by the content of their audio files, not by their paths."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from seqmill.data.corpora.speech.format import SpeechFormat
from seqmill.data.part import reference_to
from seqmill.engine.plan.jobs.local_files import LocalFiles
from seqmill.engine.store.context import output_of
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, LocalFile, hash_of
from seqmill.engine.store.listings import IDENTITY_FILE, Listing
from seqmill.errors import UserError
from seqmill.files.transfer import verify
from seqmill.settings import File, Settings, attach_files, detach_files

# Planning may run on a login node, so it reads at most this much audio for one part of a corpus. A
# larger part is read by a `digest` job.
MOST_BYTES_READ = 256 << 20
LIST_SUFFIXES = ("", ".scp", ".txt", ".tsv", ".csv", ".json", ".jsonl")

OutputFinder = Callable[[File], tuple[Job, str]]
"""Given a `File` that an experiment, a step or a corpus produces, returns the job that writes it
and the file's name within that job's result."""


@dataclass(frozen=True)
class ListFile:
    """A file that lists audio files, such as a manifest, and the part of the corpus it belongs
    to."""

    file: File
    part: SpeechFormat


def with_lists(
    settings: Settings, files: dict[str, File], prefix: str = ""
) -> dict[str, File | ListFile]:
    """The settings' files by role, with a `ListFile` in place of each that lists local audio."""
    marked: dict[str, File | ListFile] = dict(files)
    for place, part in _parts_within(settings, prefix) if files else ():
        own = detach_files(part, place)[1]
        remote = [role for role, file in own.items() if file.member or not file.path]
        downloads = [role for role in remote if own[role].member or not own[role].is_output]
        if downloads and part.audio_location.startswith("anywhere"):
            _check_audio_is_downloaded(part, [role.removeprefix(place) for role in downloads])
        if downloads or part.audio_location == "in its file":
            continue
        if remote and part.audio_location == "in its folder":
            continue
        marked |= {role: ListFile(own[role], part) for role in own.keys() & files.keys()}
    return marked


def _check_audio_is_downloaded(part: SpeechFormat, downloads: list[str]) -> None:
    """Planning cannot read a list that is yet to be downloaded, and so cannot hash local audio."""
    if getattr(part, "audio_folder", None) or not part.audio_location.endswith("download"):
        homes = {"audio_folder"}
    else:
        homes = {"file", "folder"}
    if homes.isdisjoint(downloads):
        raise UserError(
            f"`{downloads[0]}` is a download, and the audio is not. Give the download that holds "
            "the audio as `audio_folder`, or else download and unpack all files first, and name "
            "them by their paths."
        )


def _parts_within(value: Any, place: str) -> Iterator[tuple[str, SpeechFormat]]:
    if isinstance(value, SpeechFormat):
        yield place, value
    elif isinstance(value, Settings | tuple):
        for key, inner in value if isinstance(value, Settings) else enumerate(value):
            yield from _parts_within(inner, f"{place}{key}.")


class Listings:
    """Computes the identity of each speech part: a digest of its lists and of the audio they name.

    That may have to wait for the step or rule that writes a list, or for the `digest` job of a
    large part. Until then, the jobs that read the part have provisional hashes, and `Job.awaits`
    keeps them from running.
    """

    def __init__(
        self, local: LocalFiles, find_output: OutputFinder, add: Callable[[Job], Job]
    ) -> None:
        self._local, self._find_output, self._add = local, find_output, add
        self._store = Freshness(self._local.digests.results)
        self._known: dict[SpeechFormat, tuple[LocalFile, list[Job | Path]]] = {}

    def supply(self, job: Job, role: str, listed: ListFile) -> None:
        if listed.part not in self._known:
            self._known[listed.part] = self._identify(listed)
        identified, awaited = self._known[listed.part]
        path = self._path_of(listed.file)
        job.files[role] = replace(identified, path=str(path))
        job.awaits += awaited
        if listed.file.sha256 and path.exists():
            verify(path, listed.file.sha256)

    def _path_of(self, file: File) -> Path:
        if not file.is_output:
            return file.local.expanduser().absolute()
        job, name = self._find_output(file)
        folder = self._store.folder(job.address)
        is_written = self._store.is_fresh(job.address)
        return (output_of(folder, name) if is_written else folder.out / name).absolute()

    def _identify(self, listed: ListFile) -> tuple[LocalFile, list[Job | Path]]:
        plain, files = detach_files(listed.part)
        writers = [self._find_output(file)[0] for file in files.values() if file.is_output]
        written = [file.local.expanduser() for file in files.values() if file.path]
        by_rules = (output for each in written for output in self._local.awaited(each))
        awaited: list[Job | Path] = [*writers, *by_rules]
        path = self._path_of(listed.file)
        if not all(self._store.is_fresh(job.address) for job in writers):
            self._local.is_provisional = True
            return LocalFile(str(path), hash_of([job.hash for job in writers])), awaited

        paths = {role: self._path_of(file) for role, file in files.items()}
        listing = Listing(reference_to(type(listed.part)), attach_files(plain, paths))
        # If files are missing, the identity from the last run is used. It is stored under two keys:
        # one for when the lists are gone, and one for when only their audio is.
        origins = [*map(str, written), *(job.hash for job in writers)]
        key_of_lists = f"{listed.file.path} {hash_of([plain, origins])}"
        lists = [paths[role] for role, f in files.items() if f.path and role != "audio_folder"]
        key_of_audio = f"{key_of_lists} {self._digest_of_lists(lists)}"
        try:
            stamp, size = listing.survey()
        except UserError as error:
            key = key_of_audio if path.exists() else key_of_lists
            shown = listed.file.local.expanduser() if listed.file.path else path
            file = self._local.as_last_seen(shown, key, str(error))
            if key in self._local.seen:
                self._local.seen[key_of_lists] = file.digest
            return file, awaited

        file = LocalFile(str(path), stamp, asdict(listing), stamp)
        if size <= MOST_BYTES_READ:
            identity = listing.identity(self._local.digests.of)
        else:
            label = f"digest the audio of {listed.file.path or listed.file.output}"
            job = Job("digest", {}, {}, files={"list": file}, label=label, options={"bytes": size})
            job.awaits += awaited
            job = self._add(job)
            if not self._store.is_fresh(job.address):
                self._local.is_provisional = True
                return file, [job]
            identity = (self._store.folder(job.address).out / IDENTITY_FILE).read_text("utf-8")
        self._local.seen |= {key_of_audio: identity, key_of_lists: identity}
        return replace(file, digest=identity), awaited

    def _digest_of_lists(self, paths: list[Path]) -> str:
        """A digest of the list files. In a folder, such as Kaldi's, those are the top-level text
        files."""
        files = [file for path in paths for file in (sorted(path.glob("*")) or [path])]
        lists = [f for f in files if f.is_file() and (f in paths or f.suffix in LIST_SUFFIXES)]
        return hash_of([self._local.digests.of(file) for file in lists])
