"""Turning a signal into a request that the trainer honours after its current step."""

import os
import signal
from pathlib import Path
from types import FrameType
from typing import Any, Self

STOP_FILE = "stop"


class StopRequest:
    """A request to stop. It is made by SIGTERM or SIGINT, by the creation of `file`, or, with
    `follow_parent`, by the death of the parent process."""

    def __init__(self, *, follow_parent: bool = False, file: Path | None = None) -> None:
        self._file = file
        self._signalled = False
        self._parent = os.getppid() if follow_parent else None
        self._previous: dict[int, Any] = {}

    def is_made(self) -> bool:
        is_orphaned = self._parent not in (None, os.getppid())
        return self._signalled or is_orphaned or bool(self._file and self._file.exists())

    def __enter__(self) -> Self:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._signalled = True
