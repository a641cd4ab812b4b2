"""Reading what a running job has written to its log."""

import re
from contextlib import suppress

from seqmill.engine.runner.logs import LOG_LINE, PROGRESS_FILE
from seqmill.engine.store.folder import JobFolder

TAIL_BYTES = 8192
PROGRESS_LINE = re.compile(r"\[(?P<bar>[= ]+)\] +(?P<details>.*)")
_FINISHED = re.compile(r"finished in (?P<seconds>\d[\d,]*\.\d) s$")
_WARNING = re.compile("warning: |error: ")
# What every job logs before and after its work. It says nothing about the job's result.
_ROUTINE = re.compile(r"files: |libraries: |device: |SLURM job |finished in |\[[= ]+\] | ")


class LogReader:
    """Reads what is added to a job's log after this object was made."""

    def __init__(self, folder: JobFolder, *, from_start: bool = False) -> None:
        self._folder = folder
        self._start = self._warned_until = 0 if from_start else self._size()
        self._is_in_warning = False

    def has_grown(self) -> bool:
        return self._size() > self._start

    def progress(self) -> str:
        """The job's latest line of progress, or else its latest message."""
        with suppress(OSError):
            path = self._folder.path / PROGRESS_FILE
            if line := path.read_bytes():
                return line.decode(errors="replace")
        return next(reversed(self._last_messages()), "starting")

    def summary(self) -> str:
        """The last thing that the job has said about its work. Warnings are shown elsewhere."""
        messages = reversed(self._last_messages())
        return next((m for m in messages if not (_ROUTINE.match(m) or _WARNING.match(m))), "")

    def seconds(self) -> float | None:
        """How long the job has computed, if it has finished and has said so."""
        found = _FINISHED.match(next(reversed(self._last_messages()), ""))
        return float(found["seconds"].replace(",", "")) if found else None

    def new_warnings(self) -> list[str]:
        """Those since the last call, each followed by its indented lines."""
        news = self._read_from(self._warned_until)
        whole_lines = news[: news.rfind(b"\n") + 1]
        self._warned_until += len(whole_lines)
        found = []
        for line in whole_lines.decode(errors="replace").splitlines():
            stamped = LOG_LINE.match(line)
            message = stamped["message"] if stamped else line
            is_detail = self._is_in_warning and message.startswith(" ")
            self._is_in_warning = is_detail or bool(stamped and message.startswith("warning: "))
            found += [message] * self._is_in_warning
        return found

    def _last_messages(self) -> list[str]:
        """Without their times. The output of a user's step has none to begin with."""
        start = max(self._start, self._size() - TAIL_BYTES)
        lines = self._read_from(start).decode(errors="replace").splitlines()
        lines = lines[1:] if start > self._start else lines  # The first may be cut.
        messages = (found["message"] if (found := LOG_LINE.match(s)) else s for s in lines)
        return [message for message in messages if message.strip()]

    def _size(self) -> int:
        try:
            return self._folder.log.stat().st_size
        except OSError:
            return 0

    def _read_from(self, position: int) -> bytes:
        try:
            with self._folder.log.open("rb") as log:
                log.seek(position)
                return log.read()
        except OSError:
            return b""
