"""Runs a step's command so that it cannot depend on a file unnoticed."""

import shutil
from pathlib import Path
from typing import Any

from seqmill.engine.scripts.process import Launch, run_command
from seqmill.engine.scripts.sandbox import sandboxed_project, undeclared_in
from seqmill.engine.scripts.tracing import (
    left_behind,
    needs_privileges,
    read_trace,
    report_accesses,
    tracer,
)
from seqmill.engine.store.opened.files import paths_given, paths_named_in, texts_given
from seqmill.engine.store.opened.mentions import files_mentioned, texts_in, words_in
from seqmill.engine.store.opened.observer import Observer
from seqmill.errors import UserError


def run_watched(launch: Launch, settings: dict[str, Any], observer: Observer) -> None:
    command = settings.get("command", [])
    words = words_in(command if isinstance(command, str) else " ".join(command))
    observer.mentioned(
        {*words, *texts_given(settings)}.union(*map(texts_in, launch.copies.values()))
    )
    if not _run_traced(launch, observer):
        files = filter(Path.is_file, paths_named_in(words))
        named = [*paths_given(settings), *files, *files_mentioned(observer.hashed_files)]
        _run_in_sandbox(launch, named, observer)


def _run_traced(launch: Launch, observer: Observer) -> bool:
    """Returns False if the command cannot be traced here."""
    if not (strace := tracer()):
        return False
    trace = launch.folder.work.absolute() / "trace"
    trace.touch()
    try:
        run_command(launch, [*strace, "-o", str(trace)])
    except UserError as error:
        if needs_privileges(accesses := read_trace(trace)):
            shutil.rmtree(out := launch.folder.work / "out")
            out.mkdir()
            return False
        if fault := left_behind(accesses, launch.copies):
            raise UserError(f"{error}\n  It {fault}") from None
        raise
    if fault := left_behind(accesses := read_trace(trace), launch.copies):
        raise UserError(f"it {fault}")
    report_accesses(accesses, observer)
    return True


def _run_in_sandbox(launch: Launch, named: list[Path], observer: Observer) -> None:
    for path in named:
        observer.named(path)
    folder, results = launch.folder.work.absolute() / "project", launch.folder.results.absolute()
    with sandboxed_project(folder, [*named, *observer.hashed_files], results, observer.wrote):
        try:
            run_command(launch, working_folder=folder)
        except UserError as error:
            if not (names := undeclared_in(str(error), folder)):
                raise
            raise UserError(
                f"{error}\n  Without strace, a step can open only the files that it names. List "
                f"{', '.join(names[:3])} in its `inputs` or `code`."
            ) from None
    observer.forget_named_outputs()
