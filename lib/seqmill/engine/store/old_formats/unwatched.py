"""Guesses which files a job opened, if its release did not note that."""

from pathlib import Path

from seqmill.engine.store.code.fingerprints import source_files
from seqmill.engine.store.opened.files import is_written_by_a_job
from seqmill.engine.store.opened.mentions import files_mentioned

NOT_WATCHED_BY = ("0.1.0", "0.2.0")
"""The releases that did not note which files a job opened."""


def files_probably_read(
    results: Path, modules: tuple[str, ...], scripts: tuple[Path, ...]
) -> list[Path]:
    own = list(source_files(modules).values())
    mentioned = [*files_mentioned(own, only_read=True), *files_mentioned(scripts)]
    return [
        path for path in mentioned if path not in own and not is_written_by_a_job(results, path)
    ]
