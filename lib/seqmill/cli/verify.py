"""`seqmill verify`."""

import typer
from rich.filesize import decimal

from seqmill.engine.steps import STEPS
from seqmill.engine.store.folder import JobFolder, results_folder
from seqmill.engine.store.integrity import (
    DAMAGED,
    KEPT_FILES,
    MISSING,
    essential_files,
    find_faults,
    stray_files,
)
from seqmill.engine.store.record import RECORD_FILES, Record
from seqmill.engine.store.sharing import writing_to
from seqmill.errors import UserError
from seqmill.files.tsv import printable
from seqmill.results.mlflow.database import damage_of_database
from seqmill.wording import counted


def verify() -> None:
    results = results_folder()
    if not (results / "store").is_dir():
        raise UserError(
            f"there is no store in {results}. Run from the project's folder, or set "
            "SEQMILL_RESULTS."
        )
    jobs = size = found = 0
    with writing_to(results):
        for folder in JobFolder.all_in(results, "*"):
            record = folder.record()
            for line in _faults(folder, record):
                spec, found = folder.last_spec(), found + 1
                print(printable(f"{line} ({spec.label})" if spec else line), flush=True)
            if record and folder.out.is_dir():
                jobs, size = jobs + 1, size + sum(file["size"] for file in record.wrote.values())
    if fault := damage_of_database(results):
        print(f"{fault}.")
    print(f"Checked {counted(jobs, 'result')} ({decimal(size)}).", end=" ")
    if not (found or fault):
        print("Nothing is damaged.")
        return
    print("The next `snakemake` command repairs the files that it needs." * bool(found))
    raise typer.Exit(1)


def _faults(folder: JobFolder, record: Record | None) -> list[str]:
    if record is None:
        is_damaged = any((folder.path / name).exists() for name in RECORD_FILES)
        return [f"{folder.record_file} is {DAMAGED}"] * is_damaged
    # The faults are saved in the stamps, so that later commands refuse these files too.
    faults = find_faults(folder, record, read_all=True, remember=True)
    may_be_purged = folder.step in STEPS and STEPS[folder.step].bulky
    needed = set() if may_be_purged else set(essential_files(folder, record))
    kept = KEPT_FILES.get(folder.step, ())
    kept_faults = find_faults(folder, record, kept, "kept", read_all=True, remember=True)
    strays = stray_files(folder, record)
    lines = [f"{path} was not written by its job; move it away" for path in strays]
    for place, found, required in ((folder.out, faults, needed), (folder.kept, kept_faults, set())):
        for name, kind in found.items():
            if kind != MISSING or name in required:
                lines.append(f"{place / name} is {kind}")
    return lines
