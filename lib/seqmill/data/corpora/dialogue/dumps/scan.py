"""The first pass: from dumps to runs, in a process per file where the job has several."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqmill.data.corpora.dialogue.dumps.comments import BAD_LINE, Dump, columns_of
from seqmill.data.corpora.dialogue.dumps.runs import Run, write_run
from seqmill.data.corpora.dialogue.dumps.sieve import Sieve
from seqmill.data.corpora.dialogue.reddit_rules import CommentRules
from seqmill.data.corpora.format import Workspace
from seqmill.errors import UserError

BYTES_PER_RUN = 32 << 20
PROGRESS_EVERY_S = 0.5

Scanned = tuple[Dump, list[Run]]

_shared_counts: Any = None
"""In a worker: the stored bytes and the lines read so far, for each file in turn."""


@dataclass(frozen=True)
class Scan:
    rules: CommentRules
    encoding: str | None
    max_bad_lines: float

    def all(self, paths: Sequence[Path], folder: Path, workspace: Workspace) -> list[Scanned]:
        """The runs are written to `folder`."""
        total = max(1, sum(path.stat().st_size for path in paths if path.exists()))

        def show(counts: Sequence[int]) -> None:
            workspace.advance(min(1.0, sum(counts[0::2]) / total), sum(counts[1::2]))

        if (processes := min(workspace.processes, len(paths))) > 1:
            return self._in_processes(paths, folder, processes, show)
        counts = [0] * 2 * len(paths)
        return [self.one(folder, *each, counts, partial(show, counts)) for each in enumerate(paths)]

    def one(
        self, folder: Path, index: int, path: Path, counts: Any, show: Callable[[], None]
    ) -> Scanned:
        dump = Dump(path, self.encoding)
        sieve = Sieve(self.rules, dump.skipped, dump.subreddits)

        def fitting() -> Iterator[pa.RecordBatch]:
            for comments in dump.blocks():
                counts[2 * index : 2 * index + 2] = dump.stored_bytes_read, dump.lines
                show()
                yield columns_of(sieve.by_length(comments))

        runs = [
            write_run(comments, sieve.by_content(comments), folder / f"{index}-{number}.arrow")
            for number, comments in enumerate(_joined(fitting()))
        ]
        bad = dump.skipped[BAD_LINE]
        if dump.comments and bad > max(1, self.max_bad_lines * dump.lines):
            raise UserError(
                f"{dump.path}: {bad:,} of its {dump.lines:,} lines are not comments. The "
                f"first is {dump.first_fault}. Check the file and its `encoding`, or raise "
                f"`max_bad_lines` from {self.max_bad_lines}."
            )
        return dump, runs

    def _in_processes(
        self, paths: Sequence[Path], folder: Path, processes: int, show: Callable[[Any], None]
    ) -> list[Scanned]:
        context = multiprocessing.get_context("spawn")
        counts = context.RawArray("q", 2 * len(paths))
        lifeline, parent_end = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(processes, context, _start_worker, (counts, lifeline))
        # `parent_end` closes first, which ends the workers. So after an error or a signal, the pool
        # does not wait hours for the other files.
        with pool, lifeline, parent_end:
            futures = [
                pool.submit(_scan_in_worker, self, folder, *each) for each in enumerate(paths)
            ]
            try:
                while True:
                    done, pending = wait(futures, PROGRESS_EVERY_S, FIRST_EXCEPTION)
                    show(counts[:])
                    for future in done:
                        future.result()
                    if not pending:
                        return [future.result() for future in futures]
            except BrokenProcessPool:
                raise UserError(
                    "a process that read a dump was killed, probably for lack of memory. Each "
                    "needs up to 3 GB: lower `resources.parse.threads`, or raise its `memory`."
                ) from None


def _joined(blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for block in blocks:
        held.append(block)
        if (size := size + block.get_total_buffer_size()) >= BYTES_PER_RUN:
            joined, held, size = pa.concat_batches(held), [], 0
            yield joined
    if held:
        yield pa.concat_batches(held)


def _start_worker(counts: Any, lifeline: Connection) -> None:
    """Set up a worker, which exits when the parent closes its end of `lifeline` or is killed."""
    global _shared_counts
    _shared_counts = counts
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()


def _scan_in_worker(scan: Scan, folder: Path, index: int, path: Path) -> Scanned:
    return scan.one(folder, index, path, _shared_counts, show=lambda: None)
