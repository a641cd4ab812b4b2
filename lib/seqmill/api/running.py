"""Snakemake as a child process, whose lines and progress go to Python's own output."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from seqmill.engine.plan.config.source import ConfigSource
from seqmill.errors import UserError
from seqmill.project import project_files
from seqmill.results.terminal import LINE_WIDTH
from seqmill.results.terminal.display import STATUS_MARK, STATUS_VARIABLE

LINES_OF_FAILURE = 10


def run_snakemake(
    source: ConfigSource, targets: Iterable[str], cores: int | None, profile: str | None
) -> None:
    """In the working directory. Where that has no Snakefile or profile, seqmill's own are taken."""
    command = [sys.executable, "-m", "snakemake", *targets]
    for flag, name in (("snakefile", "Snakefile"), ("workflow-profile", "profiles/default")):
        command += [f"--{flag}={project_files() / name}"] * (not Path(name).exists())
    if profile:
        is_seqmills = not Path(profile).exists() and (project_files() / profile).is_file()
        command.append(f"--profile={project_files() / profile if is_seqmills else profile}")
    if cores or not profile:
        command.append(f"--cores={cores or 'all'}")
    command += ["--configfile", *map(str, source.paths)]
    if source.overrides:
        command += ["--config", *(f"{k}={json.dumps(v)}" for k, v in source.overrides.items())]
    with subprocess.Popen(
        command,
        env=os.environ | {STATUS_VARIABLE: "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            lines = _show(process.stdout)
        except KeyboardInterrupt:  # As Ctrl-C in a terminal: the trainings save, and then all ends.
            os.killpg(process.pid, signal.SIGINT)
            _show(process.stdout)
            raise
    if process.returncode:
        raise UserError(_cause_in(lines))


def _show(output: Iterable[str]) -> list[str]:
    """Print the lines, and return them. The status is one line that the next overwrites, which is
    all that a notebook can do."""
    lines, erasing = [], ""
    for line in output:
        if line.startswith(STATUS_MARK):
            print(f"\r{line[1:-1]:{LINE_WIDTH}}", end="", flush=True)
            erasing = f"\r{'':{LINE_WIDTH}}\r"
        else:
            print(erasing + line, end="", flush=True)
            lines.append(line)
            erasing = ""
    print(erasing, end="")
    return lines


def _cause_in(lines: list[str]) -> str:
    """seqmill's message about the first job that failed, or else the last lines."""
    for start, line in enumerate(lines):
        if line.startswith("seqmill: `") and "` failed: " in line:
            ends = (n for n in range(start, len(lines)) if lines[n].startswith("  Its log is "))
            return "".join(lines[start : next(ends, start) + 1]).removeprefix("seqmill: ").strip()
    if lines and lines[-1].startswith("seqmill: "):
        return lines[-1].removeprefix("seqmill: ").strip()
    return "Snakemake failed. Its last lines were:\n" + "".join(lines[-LINES_OF_FAILURE:])
