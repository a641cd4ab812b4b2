"""A parsed split on disk: its items, the hashes of their keys, and counts of what was dropped."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec
import numpy as np

from seqmill.data.corpora.broken import BrokenRecords
from seqmill.data.corpora.format import Format, Item, RecordFormat, Workspace
from seqmill.data.text.hashes import HASH_TYPE, Hashes, contains, hash_texts, unit_interval
from seqmill.errors import UserError
from seqmill.settings import detach_files
from seqmill.wording import counted

log = logging.getLogger(__name__)

ItemT = TypeVar("ItemT", bound=Item)
Share = tuple[float, ...]
"""The low and high end of one range of [0, 1), or of several in a row."""
PartReader = Callable[[Format, bool, Workspace], Iterator[list[Any]]]

ITEMS = "items.jsonl"
KEYS = "keys.u64"
SUMMARY = "summary.json"

_BLOCK_BYTES = 1 << 20
_LARGEST_SHOWN = 5


class _Counts(msgspec.Struct):
    """The counts of one part. `items` is (read - dropped - other_splits) * repeat."""

    repeat: int
    items: int = 0
    read: int = 0
    other_splits: int = 0
    dropped: Counter[str] = msgspec.field(default_factory=Counter)
    skipped: Counter[str] = msgspec.field(default_factory=Counter)


@dataclass(frozen=True)
class Destination:
    """A split that a pass over some parts writes."""

    folder: Path
    share: Share | None = None
    """If set, keep only the items whose key hashes into it. No seed or other item affects that."""
    repeats: Sequence[int] | None = None
    """How many times each part is repeated in this split. By default, the part's `repeat`."""


def filtered_batches(part: Format, filtered: bool, workspace: Workspace) -> Iterator[list[Any]]:
    """The items that a part's filters leave. The counts are complete once all are read."""
    broken = BrokenRecords(part.filters.max_broken if filtered else None)
    stream = part.read_in(replace(workspace, on_broken=broken.add))
    if isinstance(part, RecordFormat):
        stream = broken.count_good(stream)
    if filtered:
        stream = part.filters.apply(stream, workspace.dropped)
    while batch := list(islice(stream, part.item.per_batch)):
        yield batch
    broken.check()
    broken.report(workspace.dropped)


def write_split(
    parts: Sequence[Format],
    folder: Path,
    *,
    filtered: bool,
    share: Share | None = None,
    workspace: Workspace | None = None,
    others: Sequence[Destination] = (),
    read_part: PartReader = filtered_batches,
) -> None:
    """Parse the parts into `folder`, in order and in bounded memory.

    Each part's filters apply only if `filtered`, and `share` then selects from the items that
    remain. `others` are further splits to write in the same pass, exactly as a separate pass would.
    One that has no items gets no summary. `read_part` replaces `filtered_batches`, for merging
    shards.
    """
    workspace = workspace or Workspace()
    with ExitStack() as files:
        own = _Writer(Destination(folder, share), files)
        writers = [own, *(_Writer(other, files) for other in others)]
        for part in parts:
            of_part = replace(workspace, dropped=Counter(), skipped=Counter())
            for writer in writers:
                writer.start_part(part, of_part)
            for batch in read_part(part, filtered, of_part):
                positions = None
                if share is not None or others:
                    positions = unit_interval(hash_texts([item.split_key() for item in batch]))
                for writer in writers:
                    writer.take(part.item, batch, positions)
            for writer in writers:
                writer.end_part()
    for part, counts in zip(parts, own.part_counts, strict=True):
        log.info("%s", _describe(part, counts))
    for name, tally in workspace.tallies.items():
        largest = ", ".join(f"{key} {count:,}" for key, count in tally.most_common(_LARGEST_SHOWN))
        log.info(f"{name}.tsv has {counted(len(tally), 'row')}. The largest: {largest or 'none'}.")
    for warning in own.warnings(workspace):
        log.warning("%s", warning)
    for writer in writers:
        writer.finish(workspace)
    if not any(counts.items for counts in own.part_counts):
        found = " ".join(map(_describe, parts, own.part_counts))
        raise UserError(f"The split has no items. {found} {_remedy(own.part_counts)}")


class ParsedSplit(Generic[ItemT]):
    """The split that `write_split` left in a folder. Each pass streams it from disk."""

    def __init__(self, folder: Path, item: type[ItemT]) -> None:
        self.folder = folder
        self.item = item

    @cached_property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / SUMMARY).read_bytes())

    def __len__(self) -> int:
        return self.summary["items"]

    def __iter__(self) -> Iterator[ItemT]:
        decoder = msgspec.json.Decoder(self.item)
        with (self.folder / ITEMS).open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                items = decoder.decode_lines(block)
                self.item.restore(items, self.folder)
                yield from items

    def blocks(self, size: int, numbers: Iterable[int]) -> Iterator[list[ItemT]]:
        """Cut the split into blocks of `size` items, and yield those with these ascending
        numbers."""
        decoder, position = msgspec.json.Decoder(self.item), 0
        with (self.folder / ITEMS).open("rb", _BLOCK_BYTES) as file:
            for number in numbers:
                skipped = (number - position) * size
                items = decoder.decode_lines(b"".join(islice(file, skipped, skipped + size)))
                self.item.restore(items, self.folder)
                position = number + 1
                yield items

    def overlap(self, *others: "ParsedSplit[Any]") -> int:
        """How many of this split's items have a key that also occurs in any of `others`."""
        own, counts = np.unique(np.concatenate(list(self.key_blocks())), return_counts=True)
        shared = np.zeros(len(own), dtype=bool)
        for block in chain.from_iterable(other.key_blocks() for other in others):
            shared[own.searchsorted(block[contains(own, block)])] = True
        return int(counts[shared].sum())

    def key_blocks(self) -> Iterator[Hashes]:
        with (self.folder / KEYS).open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield np.frombuffer(block, HASH_TYPE)


class _Writer:
    """Takes one split's items from the batches of each part in turn."""

    def __init__(self, destination: Destination, files: ExitStack) -> None:
        self._destination, self._folder = destination, destination.folder
        self._folder.mkdir(parents=True, exist_ok=True)
        self._items = files.enter_context((self._folder / ITEMS).open("w+b"))
        self._keys = files.enter_context((self._folder / KEYS).open("w+b"))
        self._ids = Counter[str]()
        self._renamed = 0
        self.part_counts: list[_Counts] = []

    def start_part(self, part: Format, workspace: Workspace) -> None:
        repeats = self._destination.repeats
        repeat = repeats[len(self.part_counts)] if repeats else part.repeat
        self.part_counts.append(
            _Counts(repeat, dropped=workspace.dropped, skipped=workspace.skipped)
        )
        self._starts = {file: file.tell() for file in (self._items, self._keys)}

    def take(self, item: type[Item], batch: list[Any], positions: np.ndarray | None) -> None:
        counts, share = self.part_counts[-1], self._destination.share
        if share is not None and positions is not None:
            inside = np.searchsorted(share, positions, side="right") % 2 == 1
            batch = list(compress(batch, inside.tolist()))
            counts.other_splits += len(inside) - len(batch)
        self._renamed += item.make_distinct(batch, self._ids)
        item.store(batch, self._folder)
        self._items.write(item.encode_lines(batch))
        self._keys.write(hash_texts([each.key() for each in batch]).tobytes())
        counts.items += len(batch)

    def end_part(self) -> None:
        counts = self.part_counts[-1]
        counts.read = counts.items + counts.other_splits + counts.dropped.total()
        counts.items *= counts.repeat
        for file, start in self._starts.items():
            _repeat_tail(file, start, counts.repeat - 1)

    def warnings(self, workspace: Workspace) -> list[str]:
        found = [
            f"{message}: {example}" + f" (and {count - 1:,} more)" * (count > 1)
            for message, (count, example) in workspace.warnings.items()
        ]
        if self._renamed:
            found.append(f"{self._renamed:,} item(s) repeat an earlier id, and get a suffix to it")
        return found

    def finish(self, workspace: Workspace) -> None:
        for name, tally in workspace.tallies.items():
            rows = sorted(tally.items(), key=lambda row: (-row[1], row[0]))
            lines = (f"{key}\t{count}\n" for key, count in rows)
            (self._folder / f"{name}.tsv").write_text("".join(lines), encoding="utf-8")
        part_counts = self.part_counts
        summary = {
            "format": 1,
            "items": sum(counts.items for counts in part_counts),
            "read": sum(counts.read for counts in part_counts),
            "dropped": sum((counts.dropped for counts in part_counts), Counter[str]()),
            "skipped": sum((counts.skipped for counts in part_counts), Counter[str]()),
            "parts": [msgspec.structs.asdict(counts) for counts in part_counts],
        }
        if warnings := self.warnings(workspace):
            summary["warnings"] = warnings
        if summary["items"]:
            text = json.dumps(summary, indent=2) + "\n"
            (self._folder / SUMMARY).write_text(text, encoding="utf-8")


def _repeat_tail(file: IO[bytes], start: int, times: int) -> None:
    """Append copies of all that follows `start`, which is cheaper than parsing it again."""
    stop = end = file.tell()
    for _ in range(times):
        for offset in range(start, stop, _BLOCK_BYTES):
            file.seek(offset)
            block = file.read(min(_BLOCK_BYTES, stop - offset))
            file.seek(end)
            end += file.write(block)


def _describe(part: Format, counts: _Counts) -> str:
    facts = [f"read {counts.read:,}"]
    for verb, by_reason in (("skipped", counts.skipped), ("dropped", counts.dropped)):
        if by_reason:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in by_reason.most_common())
            facts.append(f"{verb} {by_reason.total():,} ({reasons})")
    if counts.other_splits:
        facts.append(f"left {counts.other_splits:,} to other splits")
    facts.append(f"kept {counts.items // counts.repeat:,}")
    if counts.repeat > 1:
        facts.append(f"repeated {counts.repeat} times")
    names = ", ".join(file.local.name for file in detach_files(part)[1].values())
    return f"{names or type(part).__name__}: {', '.join(facts)}."


def _remedy(part_counts: list[_Counts]) -> str:
    if any(counts.other_splits for counts in part_counts):
        return "Give it a larger share in `split`, or add data."
    if any(counts.dropped for counts in part_counts):
        return "Loosen `filters`, or check the files."
    return "Check the files and the `format`."
