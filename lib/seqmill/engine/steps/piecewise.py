"""Steps whose work is a sequence of numbered pieces, such as the batches of a decoding.

Only the data and the settings decide which items go into a piece. So the result is the same with
any number of shards and processes, and however often the job is interrupted.
"""

import logging
import multiprocessing
import os
import signal
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path

from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.job import hash_of
from seqmill.errors import Interrupted, UserError, explain
from seqmill.files.atomic import link_or_copy
from seqmill.files.journal import append_pieces, read_pieces, saved_pieces
from seqmill.wording import counted

log = logging.getLogger(__name__)

Choice = Callable[[Sequence[int]], list[int]]
"""Given the numbers of all pieces, returns those that this process must compute."""
Worker = Callable[[int, Choice], Iterable[tuple[int, bytes]]]
"""Given the process's index and its `Choice`, yields (piece number, content) for each piece."""


class PiecewiseStep(Step):
    shardable = True
    resumes = True
    resumes_under_other_code = False

    @abstractmethod
    def prepare_workers(self, job: JobContext) -> tuple[int, Worker]:
        """Return the number of processes to start, and the function that each one runs. The
        processes are forked, so they share whatever this method has loaded."""

    @abstractmethod
    def assemble(self, job: JobContext, pieces: Iterator[bytes]) -> None:
        """Write the result from all pieces, which come in order."""

    def run(self, job: JobContext) -> None:
        # An unhashed setting, such as `decode.batch_tokens`, may change what each piece holds, so
        # each value of those settings gets its own journal.
        journal = job.work / f"journal-{hash_of(job.spec.options.get('unhashed'))}"
        if saved := saved_pieces(journal):
            log.info(f"resuming with {counted(len(saved), 'piece')} done")
        elif any(other != journal for other in job.work.glob("journal-*")):
            log.info("starting afresh, as the unfinished work was done with other settings")
        try:
            count, worker = self.prepare_workers(job)

            def work(process: int) -> None:
                def choose(pieces: Sequence[int]) -> list[int]:
                    # Round-robin, so that each shard and process gets long and short pieces.
                    ours = pieces[job.shard.number :: job.shard.of] if job.shard else pieces
                    return [number for number in ours if number not in saved][process::count]

                append_pieces(journal, worker(process, choose))

            if count == 1:
                work(0)
            else:
                _in_processes(count, work)
            if job.shard:
                for path in journal.iterdir():
                    link_or_copy(path, job.out / path.name)
            else:
                self.merge(job, [journal])
        except Interrupted:
            raise Interrupted(advanced=len(saved_pieces(journal)) > len(saved)) from None

    def merge(self, job: JobContext, shards: list[Path]) -> None:
        self.assemble(job, read_pieces(shards))


def _in_processes(count: int, work: Callable[[int], None]) -> None:
    log.info(f"working in {count} processes")
    context = multiprocessing.get_context("fork")
    running = {}
    try:
        for number in range(count):
            receiver, sender = context.Pipe(duplex=False)
            running[receiver] = context.Process(target=_work_in_child, args=(work, number, sender))
            running[receiver].start()
            sender.close()
        waiting = list(running)
        while waiting:
            ready = wait(waiting)
            for ended in [each for each in waiting if each in ready]:
                try:
                    fault = ended.recv()
                except EOFError:
                    fault = "one of the job's processes was killed, perhaps for lack of memory"
                if fault:
                    raise UserError(fault)
                waiting.remove(ended)
    finally:
        for process in running.values():
            if process.pid:
                process.kill()  # Its finished pieces are safe in the journal.
                process.join()


def _end_with_parent() -> None:
    """Exit when the parent process dies. An orphan would keep holding the job's lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work_in_child(work: Callable[[int], None], number: int, sender: Connection) -> None:
    # The parent gets these signals too, and then kills this process.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if number:
        logging.getLogger("seqmill").setLevel(logging.WARNING)
    try:
        work(number)
    except Exception as error:
        is_bug = not isinstance(error, UserError | OSError)
        log.error(f"in process {number}", exc_info=is_bug, extra={"log_file_only": True})
        sender.send(explain(error))
    else:
        sender.send(None)
