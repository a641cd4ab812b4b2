"""Finds the stored results that a fault of an earlier release may have spoilt.

Raising a step's version would give all its jobs new addresses, whether or not their data triggers
the fault. So for a fault that depends on the data, the address stays, and each old result is
inspected. One that may be wrong is recomputed, and if it comes out the same, nothing downstream
reruns. If its raw data is missing, it cannot be recomputed, and the models that were trained on it
stay valid.
"""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.old_formats.corrections import (
    audio,
    downloads,
    first_release,
    models,
    overlap,
    parsing,
    pretrained,
    scoring,
)
from seqmill.engine.store.old_formats.format_2 import stored_listing
from seqmill.engine.store.record import CORRECTIONS, Record
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json

FAULTS = (
    (1, first_release.CHECKS),
    (2, downloads.CHECKS),
    (2, parsing.CHECKS),
    (2, audio.CHECKS),
    (2, models.CHECKS),
    (2, pretrained.CHECKS),
    (2, scoring.CHECKS),
    (2, overlap.CHECKS),
)
"""The value of `CORRECTIONS` from which some faults are mended, and their checks by step."""


def suspected_fault(folder: JobFolder, record: Record) -> str | None:
    """The reason why this result must be recomputed, or None.

    A suspect result whose raw data is gone is kept. A suspect score is always recomputed.
    """
    fault = possible_fault(folder, record)
    return fault if fault and (folder.step == "score" or _can_run_again(folder)) else None


def _can_run_again(folder: JobFolder) -> bool:
    """Whether all that the job last read is still there, or can be made again."""
    if (spec := folder.last_spec()) is None:
        return False
    inputs = map(folder.sibling, spec.inputs.values())
    return all(map(_is_in_place, spec.files.values())) and all(
        earlier.out.is_dir() or _can_run_again(earlier) for earlier in inputs
    )


def _is_in_place(file: dict[str, Any]) -> bool:
    if listing := file.get("listing"):
        try:
            stored_listing(listing).survey()  # The list may have stayed while its audio has gone.
        except (UserError, OSError):
            return False
        return True
    return Path(file["path"]).exists()


def possible_fault(folder: JobFolder, record: Record) -> str | None:
    """What an earlier release may have got wrong in this result, if anything."""
    if record.corrections >= CORRECTIONS:
        return None
    if f"{folder.address} {record.attempt}" in _found_right(folder.results.absolute()):
        return None
    return _possible_fault(folder, record.corrections, record.attempt)


@lru_cache(maxsize=4096)
def _possible_fault(folder: JobFolder, corrections: int, attempt: str) -> str | None:
    step = folder.step
    checks = [each[step] for mended, each in FAULTS if corrections < mended and step in each]
    if not checks or (spec := folder.last_spec()) is None:
        return None
    is_inspected = True
    for check in checks:
        try:
            if fault := check(folder, spec):
                return fault
        except (OSError, ValueError, LookupError, TypeError):
            is_inspected = False  # The result is purged or damaged, and is rebuilt anyway.
    # The checks of other steps look at raw files and other jobs, and so may yet find a fault.
    if is_inspected and step in ("decode", "score"):
        _found_right(folder.results.absolute()).add(f"{folder.address} {attempt}")
    return None


def remember_inspections(results: Path) -> None:
    """Spare later commands from inspecting the same results again."""
    if found := _found_right(results.absolute()):
        write_json(_inspections_file(results), sorted(found))


@cache
def _found_right(results: Path) -> set[str]:
    stored = read_json(_inspections_file(results))
    return set(map(str, stored if isinstance(stored, list) else ()))


def _inspections_file(results: Path) -> Path:
    return results / "store" / f"inspected-{CORRECTIONS}.json"
