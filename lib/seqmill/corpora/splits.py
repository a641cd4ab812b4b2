"""A parsed split on disk: its items, the hashes of their keys, and an account of the rest."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec
import numpy as np

from seqmill.corpora.format import Item, Part, Workspace
from seqmill.errors import UserError
from seqmill.settings import detach_files
from seqmill.text.hashes import HASH_TYPE, Hashes, contains, hash_texts, unit_interval

log = logging.getLogger(__name__)

ItemT = TypeVar("ItemT", bound=Item)
Share = tuple[float, float]

ITEMS = "items.jsonl"
KEYS = "keys.u64"
SUMMARY = "summary.json"

_BLOCK_BYTES = 1 << 20
_LARGEST_SHOWN = 5


class _Account(msgspec.Struct):
    """What became of one part. Its items are (read - dropped - other_splits) * repeat."""

    repeat: int
    items: int = 0
    read: int = 0
    other_splits: int = 0
    dropped: Counter[str] = msgspec.field(default_factory=Counter)
    skipped: Counter[str] = msgspec.field(default_factory=Counter)


def write_split(
    parts: Sequence[Part],
    folder: Path,
    *,
    filtered: bool,
    share: Share | None = None,
    workspace: Workspace | None = None,
) -> None:
    """Parse the parts into `folder`, in order and in bounded memory.

    Each part's filters apply only if `filtered`. Of what they leave, `share` keeps the items whose
    key hashes into [low, high), which depends on no other item and on no seed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    workspace = workspace or Workspace()
    with (folder / ITEMS).open("w+b") as items, (folder / KEYS).open("w+b") as keys:
        accounts = [
            _write_part(part, folder, items, keys, filtered, share, workspace) for part in parts
        ]
    for part, account in zip(parts, accounts, strict=True):
        log.info("%s", _describe(part, account))
    for name, counts in workspace.tallies.items():
        _write_tally(counts, folder / f"{name}.tsv")

    summary = {
        "format": 1,
        "items": sum(account.items for account in accounts),
        "read": sum(account.read for account in accounts),
        "dropped": sum((account.dropped for account in accounts), Counter[str]()),
        "skipped": sum((account.skipped for account in accounts), Counter[str]()),
        "parts": [msgspec.structs.asdict(account) for account in accounts],
    }
    if not summary["items"]:
        found = " ".join(map(_describe, parts, accounts))
        raise UserError(f"The split has no items. {found} {_remedy(accounts)}")
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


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

    def overlap(self, train: "ParsedSplit[Any]") -> int:
        """How many of this split's items have a key that also stands in `train`."""
        own, counts = np.unique(np.concatenate(list(self._key_blocks())), return_counts=True)
        shared = np.zeros(len(own), dtype=bool)
        for block in train._key_blocks():
            shared[own.searchsorted(block[contains(own, block)])] = True
        return int(counts[shared].sum())

    def _key_blocks(self) -> Iterator[Hashes]:
        with (self.folder / KEYS).open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield np.frombuffer(block, HASH_TYPE)


def _write_part(
    part: Part,
    folder: Path,
    items: IO[bytes],
    keys: IO[bytes],
    filtered: bool,
    share: Share | None,
    workspace: Workspace,
) -> _Account:
    account = _Account(part.repeat)
    starts = {file: file.tell() for file in (items, keys)}
    stream = part.read_in(workspace, account.skipped)
    if filtered:
        stream = part.filters.apply(stream, account.dropped)

    while batch := list(islice(stream, part.item.per_batch)):
        if share is not None:
            position = unit_interval(hash_texts([item.split_key() for item in batch]))
            inside = (share[0] <= position) & (position < share[1])
            batch = list(compress(batch, inside.tolist()))
            account.other_splits += len(inside) - len(batch)
        part.item.store(batch, folder)
        items.write(part.item.encode_lines(batch))
        keys.write(hash_texts([item.key() for item in batch]).tobytes())
        account.items += len(batch)

    account.read = account.items + account.other_splits + account.dropped.total()
    account.items *= part.repeat
    for file, start in starts.items():
        _repeat_tail(file, start, part.repeat - 1)
    return account


def _repeat_tail(file: IO[bytes], start: int, times: int) -> None:
    """Append copies of all that follows `start`, which is cheaper than parsing it again."""
    stop = end = file.tell()
    for _ in range(times):
        for offset in range(start, stop, _BLOCK_BYTES):
            file.seek(offset)
            block = file.read(min(_BLOCK_BYTES, stop - offset))
            file.seek(end)
            end += file.write(block)


def _write_tally(counts: Counter[str], path: Path) -> None:
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    path.write_text("".join(f"{name}\t{count}\n" for name, count in rows), encoding="utf-8")
    largest = ", ".join(f"{name} {count:,}" for name, count in rows[:_LARGEST_SHOWN])
    log.info("%s", f"{path.name} counts {len(rows):,}. The largest: {largest or 'none'}.")


def _describe(part: Part, account: _Account) -> str:
    facts = [f"read {account.read:,}"]
    for verb, counts in (("skipped", account.skipped), ("dropped", account.dropped)):
        if counts:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in counts.most_common())
            facts.append(f"{verb} {counts.total():,} ({reasons})")
    if account.other_splits:
        facts.append(f"left {account.other_splits:,} to other splits")
    facts.append(f"kept {account.items // account.repeat:,}")
    if account.repeat > 1:
        facts.append(f"repeated {account.repeat} times")
    names = ", ".join(file.local.name for file in detach_files(part)[1].values())
    return f"{names or type(part).__name__}: {', '.join(facts)}."


def _remedy(accounts: list[_Account]) -> str:
    if any(account.other_splits for account in accounts):
        return "Give it a larger share in `split`, or add data."
    if any(account.dropped for account in accounts):
        return "Loosen `filters`, or check the files."
    return "Check the files and the `format`."
