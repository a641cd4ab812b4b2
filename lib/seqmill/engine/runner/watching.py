"""Notes the files that the user's code opens in a job, so that an edit to one is noticed.

A layer, loss, metric, format or family runs in the job's own Python, which reports each file that
it opens to an audit hook. A step is a program of its own: see `scripts/tracing.py`.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any

from seqmill.engine.store.code.fingerprints import source_files
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.opened.files import (
    is_written_by_a_job,
    paths_given,
    paths_named_in,
    texts_given,
)
from seqmill.engine.store.opened.mentions import files_mentioned, texts_in
from seqmill.engine.store.opened.observer import Observer
from seqmill.own_code import is_seqmills

_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_EVENTS = frozenset(
    {"open", "import", "sqlite3.connect", "ctypes.dlopen", "subprocess.Popen", "os.system"}
    | {"os.stat", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir"}
)

_observers: list[Observer] = []
_thread = threading.local()


@contextmanager
def watching(folder: JobFolder, spec: JobSpec) -> Iterator[None]:
    """Watch this process, and those that it forks, if the job has code of the user's."""
    if all(map(is_seqmills, spec.modules)):
        yield
        return
    observer = Observer(folder, spec)
    own = list(source_files(spec.modules).values())
    observer.mentioned(set(texts_given(spec.settings)).union(*map(texts_in, own)))
    # A compiled library, such as safetensors, opens files without telling Python.
    for path in (*paths_given(spec.settings), *files_mentioned(own, only_read=True)):
        if path not in own and not is_written_by_a_job(folder.results, path):
            observer.named(path)
    _install_hooks()
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)
    observer.forget_named_outputs()


@cache
def _install_hooks() -> None:
    """Python cannot remove a hook, so these stay, and do nothing while no job is watched."""
    sys.addaudithook(_on_event)
    unwatched = os.stat

    @wraps(unwatched)
    def stat(path: Any, **options: Any) -> os.stat_result:
        """Python has no event for the test whether a file exists, which always ends up here."""
        if _observers and options.get("dir_fd") is None:
            _on_event("os.stat", (path,))
        return unwatched(path, **options)

    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        functions.add(stat)
    os.stat = stat


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _observers or getattr(_thread, "is_noting", False):
        return
    _thread.is_noting = True  # Noting a file opens files too.
    try:
        _note(_observers[-1], event, arguments, sys._getframe(1).f_globals.get("__name__", ""))
    finally:
        _thread.is_noting = False


def _note(observer: Observer, event: str, arguments: tuple[Any, ...], caller: str) -> None:
    if event in ("subprocess.Popen", "os.system"):
        command = arguments[event == "subprocess.Popen"]
        words = _paths(*command) if isinstance(command, list | tuple) else _paths(command)
        named = paths_named_in([part for word in words for part in (word, *word.split())])
        for path in (*named, *files_mentioned(named)):
            observer.named(path)
        return
    if event in ("os.rename", "os.remove", "os.mkdir"):
        if arguments[-1] == -1:  # Otherwise the paths start from some open folder.
            for path in map(Path, _paths(*arguments)):
                if not (event == "os.mkdir" and path.exists()):
                    observer.wrote(path)
        return
    # For `import`, the second argument is the file of a compiled module.
    for path in map(Path, _paths(arguments[1] if event == "import" else arguments[0] or ".")):
        flags = arguments[2] if event == "open" else 0
        if event in ("os.listdir", "os.scandir"):
            if "importlib" not in caller:
                observer.listed(path)
        elif event == "os.stat":
            observer.looked_for(path)
        elif flags & _WRITING:
            observer.wrote(path)
        elif flags & os.O_RDWR or event == "sqlite3.connect":  # It may write, or only read.
            observer.named(path)
        else:
            observer.read(path)


def _paths(*values: Any) -> list[str]:
    """Those that are paths, and no file descriptors."""
    return [os.fsdecode(each) for each in values if isinstance(each, str | bytes | os.PathLike)]
