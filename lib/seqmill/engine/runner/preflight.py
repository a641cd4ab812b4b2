"""Quick checks of a job's inputs and libraries before it runs. Each logs a single line."""

import logging
import sys
from importlib import import_module
from pathlib import Path

from seqmill.engine.steps import STEPS
from seqmill.engine.store.digests import Digests
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import describe_faults, has_kept_files, set_aside_damaged_extras
from seqmill.engine.store.job import CODE_ROLE, JobSpec
from seqmill.engine.store.listings import Listing
from seqmill.engine.store.publishing import keep_files
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.own_code import allow_own_modules
from seqmill.wording import counted

log = logging.getLogger(__name__)

REPORTED_LIBRARIES = ("torch", "numpy", "sentencepiece", "sacrebleu", "transformers")
REBUILD = "Run the pipeline again to rebuild it."


def _report(spec: JobSpec, line: str) -> None:
    log.info(line, extra={} if STEPS[spec.step].gpu else {"log_file_only": True})


def check_inputs(folder: JobFolder, spec: JobSpec) -> dict[str, str]:
    """Check that the job's inputs are intact, and return the digest of each by address."""
    read, size = {}, 0
    for role, address in spec.inputs.items():
        needed = folder.sibling(address)
        record = needed.record()
        if record is None:
            raise UserError(f"its input {needed.out} is missing. {REBUILD}")
        reads_kept = role in spec.kept_only and needed.kept.is_dir()
        if not (reads_kept and has_kept_files(needed, record)):
            if faults := set_aside_damaged_extras(needed, record):
                raise UserError(f"its input {describe_faults(needed, faults)}. {REBUILD}")
            if reads_kept:  # Only the copies are damaged.
                keep_files(needed, record)
        read[address] = record.digest
        size += sum(file["size"] for file in record.wrote.values())
    if read:
        _report(
            spec,
            f"files: {counted(len(read), 'input is', 'inputs are')} intact ({size / 1e6:,.1f} MB)",
        )
    return read


def check_files(folder: JobFolder, spec: JobSpec, *, quiet: bool = False) -> None:
    """Check that the user's files still have the contents that went into the job's hash."""
    if not spec.files:
        return
    digests = Digests(folder.results)
    for role, file in spec.files.items():
        path = Path(file["path"])
        if role.startswith(CODE_ROLE) and file["path"] in spec.frozen:
            path = folder.results / "store" / spec.frozen[file["path"]]
        if listing := file.get("listing"):
            is_as_planned = Listing(**listing).survey()[0] == file["stamp"]
        else:
            is_as_planned = digests.of(path) == file["digest"]
        if not is_as_planned:
            what = f"{file['path']} or its audio" if listing else file["path"]
            raise UserError(
                f"{what} has changed since this job was planned. Run the pipeline again."
            )
    if not quiet:
        _report(spec, f"files: {counted(len(spec.files), 'is', 'are')} as planned")


def check_libraries(spec: JobSpec) -> None:
    allow_own_modules()
    for module in spec.modules:
        try:
            import_module(module)
        except (ImportError, OSError) as error:
            raise UserError(
                f"a library that this job needs does not load with {sys.executable}: {error}"
            ) from error
    loaded = [sys.modules[name] for name in REPORTED_LIBRARIES if name in sys.modules]
    versions = [f"{library.__name__} {library.__version__}" for library in loaded]
    _report(spec, "libraries: " + ", ".join([f"Python {sys.version.split()[0]}", *versions]))


def bytes_read_by(folder: JobFolder, spec: JobSpec) -> int:
    """The size in bytes of the job's inputs. For a job that merges shards, that of the shards."""
    records = (folder.sibling(address).record() for address in spec.shards or spec.inputs.values())
    size = sum(file["size"] for record in records if record for file in record.wrote.values())
    for file in () if spec.shards else spec.files.values():
        if listing := file.get("listing"):
            size += Listing(**listing).survey()[1]
        else:
            size += sum(path.stat().st_size for path in list_files(Path(file["path"])))
    return size
