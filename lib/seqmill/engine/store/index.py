"""Finding a job by its content key.

A job's hash covers the hashes of the jobs that it reads, so an edit far upstream gives it a new
address even when its input data comes out the same. Its content key covers the digests of that data
instead, as in Bazel's action cache. Jobs with equal keys are equivalent, and may share a result.

`store/keys/<key>/<hash>` is an empty file for each job that has started under that key. The index
is only a hint: after finding a job through it, check the key in that job's own files.
"""

from collections.abc import Mapping
from pathlib import Path

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec, hash_of


def content_key(spec: JobSpec, read: Mapping[str, str]) -> str:
    """`read` has the digest of each input by its address, as a record does."""
    return hash_of(
        {
            "step": spec.step,
            "versions": spec.versions,
            "settings": spec.settings,
            "inputs": {role: read[address] for role, address in spec.inputs.items()},
            "files": {role: file["digest"] for role, file in spec.files.items()},
            # A model folder notes these settings, although they are in no hash.
            "inherited": spec.options.get("heritage"),
        }
    )


def key_folder(results: Path, key: str) -> Path:
    return results / "store" / "keys" / key


def add_to_index(folder: JobFolder, key: str) -> None:
    entry = key_folder(folder.results, key) / folder.path.name
    entry.parent.mkdir(parents=True, exist_ok=True)
    if not entry.exists():
        entry.touch()


def jobs_with_key(like: JobFolder, key: str) -> list[JobFolder]:
    """The other jobs of that step that the index lists under the key."""
    entries = key_folder(like.results, key).glob("[0-9a-f]" * 16)
    names = sorted({entry.name for entry in entries} - {like.path.name})
    return [JobFolder(like.path.with_name(name)) for name in names]


def stored_key(folder: JobFolder, read: Mapping[str, str]) -> str | None:
    """The key of the job in job.json, given what it read. None if either is damaged."""
    spec = folder.last_spec()
    try:
        return content_key(spec, read) if spec else None
    except (KeyError, TypeError, AttributeError):
        return None
