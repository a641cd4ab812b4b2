"""Run one of the user's own `steps`: a command or a Python function."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from seqmill.engine.scripts import call_function
from seqmill.engine.scripts.placeholders import command_line, placeholder_values
from seqmill.engine.scripts.process import Launch, environment_for
from seqmill.engine.scripts.shares import write_shares
from seqmill.engine.scripts.watched import run_watched
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.opened.observer import Observer
from seqmill.errors import UserError

JOINABLE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
"""Files with these kinds of compression can be concatenated, and then decompress as one."""


class OwnStep(Step):
    name = "step"
    shardable = True

    def run(self, job: JobContext) -> None:
        settings, out = job.settings, job.out.absolute()
        inputs = {name: _absolute(paths) for name, paths in settings.get("inputs", {}).items()}
        if job.shard:
            divided = {name: Path(inputs[name]) for name in settings["by_line"]}
            if not (shares := write_shares(divided, *job.shard, job.work.absolute())):
                return
            inputs |= {name: str(path) for name, path in shares.items()}
        params, threads = settings.get("params", {}), job.spec.resources["threads"]
        store = (job.folder.results / "store").absolute()
        copies = {Path(path): store / copy for path, copy in job.spec.frozen.items()}
        environment = environment_for(threads, in_conda=job.spec.options["conda"])
        if "command" in settings:
            values = placeholder_values(inputs, params, out, threads)
            words, variables = command_line(job.spec.settings["command"], values, copies)
            environment |= variables
        else:
            call = {"function": settings["function"], "inputs": inputs, "params": params}
            call |= {"out": str(out), "folder": str(_frozen_working_folder(copies))}
            (job.work / "call.json").write_text(json.dumps(call), encoding="utf-8")
            python = "python" if job.spec.options["conda"] else sys.executable
            words = [python, call_function.__file__, str(job.work.absolute() / "call.json")]
        observer = Observer(job.folder, job.spec)
        run_watched(Launch(words, environment, job.folder, copies), job.spec.settings, observer)
        _make_self_contained(out, observer)
        if not job.shard:  # A single shard may have nothing to write.
            _require_a_file(out)

    def merge(self, job: JobContext, shards: list[Path]) -> None:
        """Files of the same name are joined in the order of the shards."""
        for shard in shards:
            for path in sorted(path for path in shard.rglob("*") if path.is_file()):
                joined = job.out / path.relative_to(shard)
                joined.parent.mkdir(parents=True, exist_ok=True)
                if joined.exists() and path.stat().st_size and not _can_append_to(joined):
                    raise UserError(
                        f"the shards' files `{path.relative_to(shard)}` cannot be joined, because "
                        "one does not end with a line break. Write whole lines, give each file a "
                        "name of its own, or remove `shards`."
                    )
                with path.open("rb") as piece, joined.open("ab") as whole:
                    shutil.copyfileobj(piece, whole)
        _require_a_file(job.out)


def _can_append_to(path: Path) -> bool:
    """Whether another shard's file can be appended to this one. Without a final line break, two
    lines would merge, and after a binary file such as an array, readers would ignore the rest."""
    if path.suffix in JOINABLE_SUFFIXES or not path.stat().st_size:
        return True
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"


def _absolute(paths: Any) -> Any:
    """Make paths absolute, so that a step may change directory, and no path looks like an
    option."""
    return list(map(_absolute, paths)) if isinstance(paths, list) else str(Path(paths).absolute())


def _frozen_working_folder(copies: dict[Path, Path]) -> Path:
    """The folder in the snapshot that corresponds to the working directory."""
    for original, copy in copies.items():
        return Path(os.path.normpath(copy.parent / os.path.relpath(Path.cwd(), original.parent)))
    return Path.cwd()


def _make_self_contained(out: Path, observer: Observer) -> None:
    """Replace links by copies, as what they point to may be edited or deleted."""
    for path in sorted(out.rglob("*")):
        if not path.exists():
            raise UserError(f"it wrote `{path.relative_to(out)}`, which is a broken symbolic link")
        if path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1):
            if path.is_symlink():
                observer.named(path.resolve())
            copy = out.with_name("copy")
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
            path.unlink()
            copy.rename(path)


def _require_a_file(out: Path) -> None:
    if not any(path.is_file() for path in out.rglob("*")):
        raise UserError(
            "it wrote no file into its folder. A command gets that folder as `{out}`, and a "
            "function as its third argument."
        )


STEP = OwnStep()
