"""Running a step's command: its environment, its log, and how it is stopped."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.locks import locked
from seqmill.errors import UserError
from seqmill.files.tsv import printable

LAST_LINES, LAST_BYTES = 12, 4096
SECONDS_TO_END = 10


def environment_for(threads: int, *, in_conda: bool) -> dict[str, str]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"  # Keep `__pycache__` out of the code's snapshot.
    if in_conda:
        environment.pop("PYTHONPATH", None)
    else:  # `python` is seqmill's own, even if its environment was not activated.
        programs = str(Path(sys.executable).parent)
        environment["PATH"] = os.pathsep.join([programs, environment.get("PATH", os.defpath)])
    return environment


class Launch(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    folder: JobFolder
    copies: Mapping[Path, Path]
    """The copy that runs in place of each of the step's scripts."""


def run_command(
    launch: Launch, tracer: Sequence[str] = (), working_folder: Path | None = None
) -> None:
    """Run the command, with its output going to the job's log. An error quotes its last lines."""
    words, environment, folder, copies = launch
    # The command inherits this lock, because it may outlive a runner that is killed.
    waiting = "waiting for the command of an earlier try to end"
    with locked(folder.path / "command.lock", waiting) as lock, folder.log.open("a+b") as log:
        start = log.seek(0, os.SEEK_END)
        try:
            if tracer and not shutil.which(words[0], path=environment.get("PATH")):
                tracer = ()  # So that the system says why it cannot start the program.
            process = subprocess.Popen(
                [*tracer, *words],
                cwd=working_folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
            )
        except (OSError, ValueError) as error:
            program = _with_original_paths(words[0], copies)
            raise UserError(
                f"cannot run {shlex.quote(program)}: {getattr(error, 'strerror', error)}. In a "
                "`command` that is a list, the first word must be a program, as in "
                "`[python, clean.py]`."
            ) from None
        try:
            status = process.wait()
        except BaseException:
            _kill_process_tree(process.pid)
            raise
        log.seek(max(start, log.seek(0, os.SEEK_END) - LAST_BYTES))
        said = log.read().decode(errors="backslashreplace")
    if status:
        raise UserError(_describe_failure(status, said, copies, bool(tracer)))


def _kill_process_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            _, processes = psutil.wait_procs(processes, SECONDS_TO_END)


def _with_original_paths(text: str, copies: Mapping[Path, Path]) -> str:
    for original, copy in copies.items():
        text = text.replace(str(copy), os.path.relpath(original))
    return text


def _describe_failure(status: int, said: str, copies: Mapping[Path, Path], was_traced: bool) -> str:
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    said = _with_original_paths(said, copies)
    lines = [f"    {printable(line)}" for line in said.strip().splitlines()[-LAST_LINES:]]
    if not lines:
        return f"it {ending}, and printed nothing."
    if "/store/code/" in lines[-1] and not was_traced:
        lines.append(
            "  The step runs from a copy of its code. If that needs other files beside it, list "
            "them in `code`."
        )
    return "\n".join([f"it {ending}. Its last lines were:", *lines])
