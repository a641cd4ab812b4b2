"""What one `snakemake` command holds while its jobs run: specs, frozen code, a live sync."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from seqmill.engine.runner.liveness import Liveness
from seqmill.engine.store.code.fingerprints import code_of, git_commit, source_files
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.code.snapshots import freeze_own_files, freeze_package
from seqmill.engine.store.folder import INVOCATION_VARIABLE, JobFolder, invocation_lock
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.locks import delete_lock, locked
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object

SCROLLED_AWAY_AFTER_S = 5
SYNC = "seqmill.results.mlflow.sync"


class Invocation:
    def __init__(self, results: Path) -> None:
        self.id = secrets.token_hex(6)
        self._results = results
        self._folders: dict[str, JobFolder] = {}
        self._held = ExitStack()
        self._commit: str | None = None
        self._follower: subprocess.Popen | None = None
        self._reports: dict[str, tuple[float, str]] = {}
        self._freeze = cache(self._freeze_code)

    def place(self, folder: JobFolder, spec: JobSpec) -> None:
        """Write the job's spec, which names a frozen copy of the user's code as it is now."""
        self.watch(folder)
        files, code = tuple(spec.options.get("freeze", ())), tuple((spec.code or {}).items())
        frozen = self._freeze(spec.step, tuple(spec.modules), code, files)
        spec = replace(spec, commit=self._commit, release=this_release(), frozen=frozen)
        folder.place(replace(spec, planned_ns=time.time_ns()), self.id)
        folder.failure.unlink(missing_ok=True)

    def watch(self, folder: JobFolder) -> None:
        """Count the job among this command's, so that its failure is explained."""
        if not self._folders:
            self._start()
        self._folders[folder.path.name] = folder

    def _start(self) -> None:
        self._held.enter_context(locked(invocation_lock(self._results, self.id)))
        self._commit = git_commit()
        # Every job inherits these, on the cluster too, and so runs the code as it is now.
        frozen = str(freeze_package(self._results))
        search_path = os.pathsep.join(filter(None, [frozen, os.environ.get("PYTHONPATH")]))
        os.environ[INVOCATION_VARIABLE] = self.id
        os.environ["PYTHONPATH"] = os.environ["SEQMILL_PYTHONPATH"] = search_path

    def _freeze_code(
        self,
        step: str,
        modules: tuple[str, ...],
        planned: tuple[tuple[str, str], ...],
        files: tuple[str, ...],
    ) -> dict[str, str]:
        own = list(source_files(modules).values())
        frozen = freeze_own_files(self._results, [*own, *map(Path, files)])
        if own and (edited := code_of(step, modules).items() ^ set(planned)):
            raise UserError(
                f"`{min(edited)[0]}` has been edited since this command began. Run it again."
            )
        return frozen

    def follow_with_tracking(self, every_s: float) -> None:
        """Start the live sync. It makes a last pass when this process ends, however it ends."""
        if self._follower is None:
            command = [sys.executable, "-P", "-m", SYNC, str(every_s)]
            self._follower = subprocess.Popen(
                command, stdin=subprocess.PIPE, start_new_session=True
            )

    def explain_failure(self, report: str) -> str | None:
        """A message with the cause and the log of the failed job that Snakemake's report is about.
        It is "" if that has been shown already, and None if seqmill knows no cause."""
        for job_hash, folder in self._folders.items():
            if job_hash not in report:
                continue
            if job_hash in self._reports:
                return ""
            failure = read_json_object(folder.failure)
            if not failure and folder.attempt() is None:
                return None
            cause = failure.get("cause", _KILLED)
            text = f"`{folder.spec().label}` failed: {cause}"
            if log := failure.get("log", folder.log):
                text += f"\n  Its log is {log}"
            self._reports[job_hash] = (time.monotonic(), text)
            return f"seqmill: {text}"
        return None

    def reports_to_repeat(self) -> list[str]:
        earlier = time.monotonic() - SCROLLED_AWAY_AFTER_S
        return [text for shown_at, text in self._reports.values() if shown_at < earlier]

    def withdraw(self, on_cluster: bool) -> None:
        """Delete the specs of jobs that have not run, so that a `-R` reaches no later command."""
        liveness = Liveness()
        with suppress(UserError):
            for folder in self._folders.values():
                if not (on_cluster and liveness.queue_entry(folder)):
                    folder.spec_path(self.id).unlink(missing_ok=True)
        self._held.close()
        for suffix in (".queue.json", ".queue.lock", ""):
            delete_lock(invocation_lock(self._results, self.id + suffix))

    def finish_tracking(self) -> None:
        """Wait for the live sync's last pass."""
        if self._follower:
            with suppress(KeyboardInterrupt):  # It then finishes by itself.
                self._follower.communicate(b"ended")


_KILLED = (
    "it ended without a word, as when it is killed for using too much memory. The same command "
    "starts it again, and a training goes on from its checkpoint."
)
