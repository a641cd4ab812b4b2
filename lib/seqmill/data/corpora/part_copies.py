"""Stores the parts that a shard has read and filtered, for the merging job to write the split."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from seqmill.data.corpora.format import Format, Workspace
from seqmill.data.corpora.splits import filtered_batches
from seqmill.files.journal import append_pieces, read_pieces

COUNTS_FILE = "counts.json"


def copy_part(part: Format, filtered: bool, workspace: Workspace, folder: Path) -> None:
    """`workspace` must be a new one, as its counts are stored as the part's."""
    batches = filtered_batches(part, filtered, workspace)
    append_pieces(folder, enumerate(map(msgspec.msgpack.encode, batches)))
    counts = [workspace.dropped, workspace.skipped, workspace.tallies, workspace.warnings]
    (folder / COUNTS_FILE).write_text(json.dumps(counts), encoding="utf-8")


def copied_batches(folder: Path, part: Format, workspace: Workspace) -> Iterator[list[Any]]:
    """Replay what `filtered_batches` yielded in the shard, and add the shard's counts."""
    decoder = msgspec.msgpack.Decoder(list[part.item])  # type: ignore[name-defined]
    yield from map(decoder.decode, read_pieces([folder]))
    dropped, skipped, tallies, warnings = json.loads((folder / COUNTS_FILE).read_bytes())
    workspace.dropped.update(dropped)
    workspace.skipped.update(skipped)
    for name, counts in tallies.items():
        workspace.tallies[name].update(counts)
    for message, (count, example) in warnings.items():
        workspace.warn(message, example, count)
