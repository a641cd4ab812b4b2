"""What one `snakemake` command holds while its jobs run: specs, frozen code, a live sync."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.runner.slurm import in_queue
from seqmill.store.code import freeze_package, git_commit
from seqmill.store.folder import INVOCATION_VARIABLE, JobFolder, invocation_lock
from seqmill.store.job import JobSpec
from seqmill.store.locks import locked

LAST_SYNC_TIMEOUT_S = 60
SCROLLED_AWAY_AFTER_S = 5


class Invocation:
    def __init__(self, results: Path) -> None:
        self.id = secrets.token_hex(6)
        self._results = results
        self.sync_marker = results / "tracking" / f"{self.id}.synced"
        self._folders: dict[str, JobFolder] = {}
        self._held = ExitStack()
        self._follower: subprocess.Popen | None = None
        self._reports: dict[str, tuple[float, str]] = {}

    def start(self, specs: dict[JobFolder, JobSpec], joined: list[JobFolder]) -> None:
        self._held.enter_context(locked(invocation_lock(self._results, self.id)))
        self._folders = {folder.path.name: folder for folder in (*specs, *joined)}
        commit = git_commit()
        for folder, spec in specs.items():
            folder.place(replace(spec, commit=commit), self.id)
            folder.failure.unlink(missing_ok=True)
        # Every job inherits these, on the cluster too, and so runs the code as it is now.
        frozen = freeze_package(self._results)
        search_path = filter(None, [str(frozen), os.environ.get("PYTHONPATH")])
        os.environ.update(
            {INVOCATION_VARIABLE: self.id, "PYTHONPATH": os.pathsep.join(search_path)}
        )

    def follow_with_tracking(self, every_s: float) -> None:
        """Start the live sync. It makes a last pass when this process ends, however it ends."""
        command = [sys.executable, "-P", "-m", "seqmill.reporting.sync", "--follow", str(every_s)]
        self._follower = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def explain_failure(self, report: str) -> str | None:
        """The cause and the log of the job that Snakemake's report is about, or "" if they have
        been shown, or None if the report is all that is known."""
        for job_hash, folder in self._folders.items():
            if job_hash not in report:
                continue
            if job_hash in self._reports:
                return ""
            failure = read_json(folder.failure)
            if failure is None and folder.attempt() is None:
                return None
            cause = failure["cause"] if failure else _KILLED
            text = f"`{folder.spec().label}` failed: {cause}"
            if log := (failure or {}).get("log", folder.log):
                text += f"\n  Its log is {log}"
            self._reports[job_hash] = (time.monotonic(), text)
            return f"seqmill: {text}"
        return None

    def reports_to_repeat(self) -> list[str]:
        earlier = time.monotonic() - SCROLLED_AWAY_AFTER_S
        return [text for shown_at, text in self._reports.values() if shown_at < earlier]

    def end(self, on_cluster: bool) -> None:
        """Withdraw the open specs, and with them any force."""
        folders = set(self._folders.values())
        with suppress(UserError):
            for folder in folders - in_queue(folders) if on_cluster else folders:
                folder.spec_path(self.id).unlink(missing_ok=True)
        self._held.close()
        for path in (invocation_lock(self._results, self.id), self.sync_marker):
            path.unlink(missing_ok=True)
        if self._follower:
            with suppress(subprocess.TimeoutExpired):
                self._follower.communicate(b"ended", timeout=LAST_SYNC_TIMEOUT_S)


_KILLED = (
    "it ended without a word, as when it is killed for using too much memory. The same command "
    "starts it again, and a training goes on from its checkpoint."
)
