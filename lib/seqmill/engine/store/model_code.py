"""Keeps a stored model from being run through other code than it was trained with."""

import os
from collections.abc import Iterator
from pathlib import Path

from seqmill.engine.store.code.fingerprints import RememberedSources
from seqmill.engine.store.folder import INVOCATION_VARIABLE, JobFolder
from seqmill.engine.store.provenance import Edits, Sources, file_of
from seqmill.engine.store.record import Record
from seqmill.errors import UserError
from seqmill.own_code import allow_own_modules, is_seqmills


def check_code_of_model(model: Path) -> None:
    """A copy outside the store does not say how it was trained, and passes."""
    if INVOCATION_VARIABLE in os.environ:  # A job runs the code that planning has checked.
        return
    real = model.resolve()
    above = (each for each in real.parents if each.parts[-3:-1] == ("store", "package"))
    if (package := next(map(JobFolder, above), None)) is None:
        return
    allow_own_modules()
    RememberedSources(package.results)
    for training, record in _trainings_behind(package):
        if (spec := training.last_spec()) is None:
            continue
        sources = Sources.of(spec)
        edits = Edits(package.results).in_folder(training, record, sources)
        # Outside the project its files are not found, and loading the model says so more clearly.
        is_found = all(is_seqmills(name) or name in sources.code for name in spec.modules)
        modules = {file_of(name) for name in (*record.code, *sources.code)}
        code = [name for name in edits if name in modules or Path(name).exists()]
        if is_found and code:
            raise UserError(
                f"{model} was trained before {code[0]} was edited, and would now compute something "
                "else. Undo the edit, or run the experiment again. If the edit changes no result, "
                "say so with `seqmill accept <experiment>`."
            )


def _trainings_behind(package: JobFolder) -> Iterator[tuple[JobFolder, Record]]:
    record = package.record()
    for folder in map(package.sibling, record.read if record else ()):
        if folder.step == "package":
            yield from _trainings_behind(folder)
        elif folder.step == "train" and (trained := folder.record()):
            yield folder, trained
