"""The lines of a step's inputs that one of its shards gets."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.streams import open_binary


def write_shares(
    inputs: Mapping[str, Path], number: int, shards: int, folder: Path
) -> dict[str, Path]:
    """Copy this shard's range of lines from each input into `folder`, and return the copies by
    name. The result is empty if there are so few lines that this shard gets none."""
    counts = {path: _count_lines(path) for path in inputs.values()}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{path} has {count:,}" for path, count in counts.items())
        raise UserError(f"the inputs in `by_line` must have equally many lines, but {found}")
    [lines] = set(counts.values())
    start, stop = (-(-lines * each // shards) for each in (number, number + 1))
    if start == stop and number:
        return {}
    # Not in a subfolder, so that the relative paths in a manifest of parsed items stay valid.
    copies = {name: folder / f"share-{name}{path.suffix}" for name, path in inputs.items()}
    for name, copy in copies.items():
        with inputs[name].open("rb") as whole, copy.open("wb") as share:
            share.writelines(islice(whole, start, stop))
    return copies


def _count_lines(path: Path) -> int:
    if path.is_dir():
        raise UserError(
            f"{path} is a folder, so `by_line` cannot divide it. Name one of its files."
        )
    with path.open("rb") as stored, open_binary(path) as content:
        if stored.read(16) != content.read(16):
            raise UserError(
                f"{path} is compressed, so `by_line` cannot divide it. Unpack it first."
            )
        stored.seek(0)
        return sum(1 for _ in stored)
