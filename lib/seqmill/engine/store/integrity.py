"""Whether a job's result is still what the job wrote.

Reading every file on each command would take too long. So `stamps.json` remembers the size, inode
and times that each file had when its digest was last right, and only a file whose stamp has changed
is read again. Damage that a disk does without a trace is found by `seqmill verify`.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seqmill.engine.store.digests import sha256, signature
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.record import Record
from seqmill.engine.store.sharing import writing_to
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object, write_json
from seqmill.files.streams import list_files
from seqmill.training.trials import OUTCOME_FILE
from seqmill.wording import counted

MISSING, DAMAGED = "missing", "damaged"
STAMPS_FILE = "stamps.json"
WEIGHTS_FILE = "model.safetensors"
KEPT_FILES = {"parse": ("keys.u64",)}
"""By step, the small files of a bulky result that are copied to `kept/`."""


def essential_files(folder: JobFolder, record: Record) -> list[str]:
    """The files without which the job must run again. For a training, that is only the weights:
    nobody wants a week's work repeated for a lost optimizer state or curve. A study also needs to
    know how each trial ended."""
    if folder.step == "train" and (names := record.wrote.keys() & {WEIGHTS_FILE, OUTCOME_FILE}):
        return sorted(names)
    return list(record.wrote)


def is_whole(folder: JobFolder, record: Record, *, remember: bool = False) -> bool:
    if not record.wrote:
        return folder.out.is_dir()
    return not find_faults(folder, record, essential_files(folder, record), remember=remember)


def has_kept_files(folder: JobFolder, record: Record, *, remember: bool = False) -> bool:
    """Whether `kept/` is intact, so that a job which reads only those files needs no `out/`."""
    names = KEPT_FILES.get(folder.step, ())
    return bool(names) and not find_faults(folder, record, names, "kept", remember=remember)


def find_faults(
    folder: JobFolder,
    record: Record,
    names: Iterable[str] | None = None,
    within: str = "out",
    *,
    read_all: bool = False,
    remember: bool = False,
) -> dict[str, str]:
    """Check the named files (by default, all), and return MISSING or DAMAGED for each bad one.

    `read_all` ignores the stamps and reads every file. `remember` updates the stamps, so that the
    next check is quick.
    """
    stamps, faults, has_read = read_json_object(folder.path / STAMPS_FILE), {}, False
    for name in record.wrote if names is None else names:
        written, place = record.wrote.get(name, {}), f"{within}/{name}"
        try:
            status = os.stat(f"{folder.path}/{place}")  # noqa: PTH116 (pathlib is slower)
            is_known_as_damaged = stamps.get(place) == _stamp(status, DAMAGED) and not read_all
            if is_known_as_damaged or status.st_size != written.get("size"):
                faults[name] = DAMAGED
            elif read_all or stamps.get(place) != _stamp(status, written["sha256"]):
                has_read, digest = True, sha256(folder.path / place)
                if digest != written["sha256"]:
                    faults[name] = digest = DAMAGED
                stamps[place] = _stamp(status, digest)
        except (FileNotFoundError, NotADirectoryError):
            faults[name] = MISSING
        except PermissionError:
            raise
        except OSError:  # A bad sector, or a folder in the file's place.
            faults[name] = DAMAGED
            has_read, stamps[place] = True, None
    if remember and has_read:
        _save(folder, stamps)
    return faults


def set_aside_damaged_extras(folder: JobFolder, record: Record) -> dict[str, str]:
    """Rename damaged files that are not essential to `<name>.damaged`, so that nothing reads them.
    Returns the faults of the essential files."""
    faults = find_faults(folder, record, remember=True)
    essential = set(essential_files(folder, record))
    for name in faults.keys() - essential:
        if faults[name] == DAMAGED:
            (folder.out / name).replace(folder.out / f"{name}.damaged")
    return {name: fault for name, fault in faults.items() if name in essential}


def stray_files(folder: JobFolder, record: Record) -> list[Path]:
    """Files that have been put into the job's result since it finished."""
    files = list_files(folder.out) if folder.out.is_dir() else []
    names = {path: path.relative_to(folder.out).as_posix() for path in files}
    return [
        path for path, name in names.items() if name.removesuffix(".damaged") not in record.wrote
    ]


def stamp_files(folder: JobFolder, record: Record, names: Iterable[str]) -> None:
    """Remember that these files, whose content has just been written or checked, are right."""
    stamps = read_json_object(folder.path / STAMPS_FILE)
    for name in names:
        places = [f"out/{name}", *[f"kept/{name}"] * (name in KEPT_FILES.get(folder.step, ()))]
        for place in places:
            with suppress(FileNotFoundError):
                stamps[place] = _stamp((folder.path / place).stat(), record.wrote[name]["sha256"])
    _save(folder, stamps)


def describe_faults(folder: JobFolder, faults: dict[str, str]) -> str:
    (name, fault), others = next(iter(faults.items())), len(faults) - 1
    more = f" (and {counted(others, 'more file')})" if others else ""
    return f"{folder.out / name} is {fault}{more}"


def describe_damage(folder: JobFolder, faults: dict[str, str]) -> str | None:
    """None if files are only missing, as after a purge."""
    damaged = {name: fault for name, fault in faults.items() if fault == DAMAGED}
    return describe_faults(folder, damaged) if damaged else None


def check_served(path: Path) -> None:
    """Raise a UserError if the path is inside a job's result and that result is damaged."""
    folder = JobFolder.holding(path)
    if folder and (record := folder.record()) and (faults := find_faults(folder, record)):
        raise UserError(f"{describe_faults(folder, faults)}. Run the pipeline again to rebuild it.")


def _stamp(status: os.stat_result, digest: str) -> list[object]:
    return [*signature(status), digest[:16]]


def _save(folder: JobFolder, stamps: dict[str, object]) -> None:
    # In a store that is read-only or full, the files are just read again next time.
    with suppress(OSError), writing_to(folder.results):
        write_json(folder.path / STAMPS_FILE, stamps)
