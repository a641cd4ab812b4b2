"""Comments on disk, in buckets that each hold whole threads."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqmill.data.text.hashes import hash_texts

# The buckets decide the order of conversations, so their number is part of the format's version.
BUCKETS = 1024
COMMENTS_PER_GROUP = 100_000


@dataclass
class Run:
    """A file of comments, sorted by bucket. Within a bucket they keep the order of the dump."""

    path: Path
    starts: np.ndarray
    """[buckets + 1]: the first row of each bucket."""

    def read(self, first: int, end: int) -> pa.RecordBatch:
        """A copy of some buckets. The rest of the file is not read, and none stays mapped."""
        with pa.memory_map(os.fsencode(self.path)) as file:
            comments = pa.ipc.open_file(file).get_batch(0)
            return pa.concat_batches([comments[self.starts[first] : self.starts[end]]])


def write_run(comments: pa.RecordBatch, rows: np.ndarray, path: Path) -> Run:
    # Ids are sequential, so their last two digits are as uniform as a hash of the whole id.
    endings = pc.dictionary_encode(pc.utf8_slice_codeunits(comments["link_id"], -2))
    of_ending = (hash_texts(endings.dictionary.to_pylist()) % BUCKETS).astype(np.int16)
    buckets = of_ending[endings.indices.to_numpy()[rows]]
    order = np.argsort(buckets, kind="stable")
    run = comments.drop_columns("subreddit").take(rows[order])
    run = run.append_column("bucket", pa.array(buckets[order]))
    with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_file(file, run.schema) as writer:
        writer.write_batch(run)
    sizes = np.bincount(buckets, minlength=BUCKETS)
    return Run(path, np.append(0, sizes.cumsum()).astype(np.int32))


def groups_of_threads(runs: Sequence[Run]) -> Iterator[pa.RecordBatch]:
    """Neighbouring buckets from all runs. A thread's comments keep the order of the dumps."""
    starts = sum((run.starts.astype(np.int64) for run in runs), np.zeros(BUCKETS + 1, np.int64))
    first = 0
    while starts[first] < starts[-1]:
        fitting = np.searchsorted(starts, starts[first] + COMMENTS_PER_GROUP, side="right") - 1
        end = max(first + 1, int(fitting))
        pieces = [run.read(first, end) for run in runs if run.starts[first] < run.starts[end]]
        if pieces:
            yield pa.concat_batches(pieces)
        first = end
