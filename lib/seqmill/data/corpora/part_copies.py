"""Stores the parts that a shard has read and filtered, for the merging job to write the split."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from seqmill.data.corpora.format import Format, Workspace
from seqmill.data.corpora.splits import filtered_batches
from seqmill.files.journal import append_pieces, read_pieces

COUNTS_FILE = "counts.json"


def copy_part(part: Format, filtered: bool, workspace: Workspace, folder: Path) -> None:
    workspace = replace(workspace, tallies=defaultdict(Counter), warnings={})
    dropped, skipped = Counter[str](), Counter[str]()
    batches = filtered_batches(part, filtered, workspace, dropped, skipped)
    append_pieces(folder, enumerate(map(msgspec.msgpack.encode, batches)))
    counts = [dropped, skipped, workspace.tallies, workspace.warnings]
    (folder / COUNTS_FILE).write_text(json.dumps(counts), encoding="utf-8")


def copied_batches(
    folder: Path, part: Format, workspace: Workspace, dropped: Counter[str], skipped: Counter[str]
) -> Iterator[list[Any]]:
    """Replay what `filtered_batches` yielded in the shard, and add the shard's counts to these."""
    decoder = msgspec.msgpack.Decoder(list[part.item])  # type: ignore[name-defined]
    yield from map(decoder.decode, read_pieces([folder]))
    own_dropped, own_skipped, tallies, warnings = json.loads((folder / COUNTS_FILE).read_bytes())
    dropped.update(own_dropped)
    skipped.update(own_skipped)
    for name, counts in tallies.items():
        workspace.tallies[name].update(counts)
    for message, (count, example) in warnings.items():
        before, first = workspace.warnings.get(message, (0, example))
        workspace.warnings[message] = (before + count, first)
