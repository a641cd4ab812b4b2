"""The data of a bundle: its checksums, and the refusal to repeat the experiment on other data."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from seqmill.engine.plan.plan import Plan
from seqmill.engine.steps.download import BUNDLE_FILE, BUNDLED, check_bundled
from seqmill.engine.store.folder import JobFolder, in_project
from seqmill.engine.store.job import CODE_ROLE, Job, LocalFile, with_ancestors
from seqmill.engine.store.opened.files import ABSENT, READ, fingerprint_now
from seqmill.engine.store.opened.mentions import SCRIPT_SUFFIXES
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json

BUNDLE_FORMAT = 2
"""Format 1 had one `experiment` in the place of `experiments`."""

Entry = dict[str, Any]
"""An entry of `data` in `bundle.json`."""


def data_of(jobs: list[Job], results: Path) -> Iterator[Entry]:
    """Where each file that the jobs read came from, with its checksum."""
    for job in filter(_is_fetched, jobs):
        record = JobFolder.at(results, job.address).record()
        written = record.wrote if record else {}
        yield job.settings | {"sha256": {name: file["sha256"] for name, file in written.items()}}
    for path, file in _local_data(jobs, results):
        # A folder, or a list with its audio, has a digest that only seqmill computes.
        kind = "sha256" if len(file.digest) == 64 and not file.listing else "digest"
        yield {"path": path, kind: file.digest}
    for opened, fingerprint in opened_files(jobs, results).items():
        if not is_own_script(opened):
            yield {"path": str(opened), "opened": fingerprint}


def opened_files(jobs: list[Job], results: Path) -> dict[Path, str]:
    """The fingerprints of the files that the user's code read, although no config names them."""
    found = {}
    for job in jobs:
        record = JobFolder.at(results, job.address).record()
        for key, fingerprint in record.opened.items() if record else ():
            kind, _, place = key.partition(":")
            if kind == READ and fingerprint != ABSENT and not place.startswith("{"):
                found[Path(place)] = fingerprint
    return found


def is_own_script(opened: Path) -> bool:
    """Whether an opened file is code of the project, which is packed. Any other may be a corpus."""
    return not opened.is_absolute() and opened.suffix in SCRIPT_SUFFIXES


def hold_to_bundle(plan: Plan) -> None:
    """In an unpacked bundle, refuse local files that the bundled experiment did not read, and have
    its downloads checked. Other experiments may read what they like."""
    if not Path(BUNDLE_FILE).is_file():
        return
    bundle = read_json(Path(BUNDLE_FILE))
    if not (isinstance(bundle, dict) and bundle.keys() >= {"seqmill", "format", "data"}):
        return  # It belongs to another program.
    check_format(bundle.get("format"), BUNDLE_FORMAT, BUNDLE_FILE)
    names = bundle.get("experiments") or [bundle["experiment"]]
    bundle["experiment"], jobs = "`, `".join(names), with_ancestors(plan.jobs_of(names))
    for path, file in _local_data(jobs, plan.results):
        _check_local(path, file, bundle)
    for entry in bundle["data"] if jobs else ():
        if "opened" in entry:
            _check_opened(Path(entry["path"]), entry["opened"], plan, bundle)
    for job in filter(_is_fetched, jobs):
        _expect_download(job, bundle["data"], plan.results)


def _is_fetched(job: Job) -> bool:
    return job.step == "download" and not job.files and not job.inputs


def _local_data(jobs: Iterable[Job], results: Path) -> Iterator[tuple[str, LocalFile]]:
    """The files that a bundle does not hold: data, and scripts from outside the project."""
    store = (results / "store").absolute()
    for job in jobs:
        for role, file in job.files.items():
            path = Path(file.path)
            if path.is_relative_to(store) or (role.startswith(CODE_ROLE) and not is_left_out(path)):
                continue
            yield in_project(path), file


def is_left_out(code: Path) -> bool:
    """Whether a step's file is neither within the project nor part of an installed package."""
    is_within = code.is_relative_to(Path.cwd()) and ".." not in code.parts
    return not is_within and not is_installed(code)


def is_installed(code: Path) -> bool:
    return "site-packages" in code.parts


def _check_local(path: str, file: LocalFile, bundle: dict[str, Any]) -> None:
    if file.missing or file.digest == file.stamp:  # Its digest is not known yet.
        return
    local = [
        entry for entry in bundle["data"] if entry.keys() & {"sha256", "digest"} and "path" in entry
    ]
    # The recipient may keep a file somewhere else, and name that place in the config.
    same_path = [entry for entry in local if entry["path"] == path]
    if file.digest not in {entry.get("sha256") or entry["digest"] for entry in same_path or local}:
        raise _other_data(path + " (with its audio)" * bool(file.listing), bundle)


def _check_opened(path: Path, expected: str, plan: Plan, bundle: dict[str, Any]) -> None:
    found = fingerprint_now(READ, path, plan.local_files.digests)
    # The code may do without a file of the project, and silently give another result. A path
    # outside it is one of the author's machine, which the recipient has to edit.
    if found == ABSENT and not path.is_absolute():
        raise UserError(f"the code of `{bundle['experiment']}` reads {path}. Put that file there.")
    if found not in (ABSENT, expected):
        raise _other_data(str(path), bundle)


def _other_data(what: str, bundle: dict[str, Any]) -> UserError:
    return UserError(
        f"{what} is not the data that `{bundle['experiment']}` was made with: {BUNDLE_FILE} lists "
        "another checksum. Get the original. To use other data on purpose, give the experiment "
        f"another name, or delete {BUNDLE_FILE}."
    )


def _expect_download(job: Job, data: list[Entry], results: Path) -> None:
    def origin(settings: Entry) -> Entry:
        # The bundle's config has a commit where the original had a branch, or no revision.
        return {key: value for key, value in settings.items() if key not in ("sha256", "revision")}

    entries = [entry for entry in data if origin(entry) == origin(job.settings)]
    exact = [entry for entry in entries if entry.get("revision") == job.settings.get("revision")]
    versions = [entry["sha256"] for entry in exact or entries]
    if not versions:
        raise UserError(
            f"`{job.label}` is not among the data in {BUNDLE_FILE}. To use other data on purpose, "
            f"give the experiment another name, or delete {BUNDLE_FILE}."
        )
    job.options[BUNDLED] = versions
    folder = JobFolder.at(results, job.address)
    if record := folder.record():
        check_bundled(job.label, record.wrote, versions, f"Delete {folder.path} to fetch it again")
