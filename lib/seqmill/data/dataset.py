"""Encoded examples on disk: per field, one flat memory-mapped array and an index of offsets."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_json

DATASET_FORMAT = 1
EXAMPLES_PER_WRITE = 1024

Example = dict[str, np.ndarray]
"""Arrays by field. Across examples they differ in the length of their first axis only."""


def write_dataset(examples: Iterable[Example], folder: Path) -> int:
    """Stream the examples to `folder`, and return their number."""
    examples = iter(examples)
    blocks = iter(lambda: list(islice(examples, EXAMPLES_PER_WRITE)), [])
    return write_packed(map(pack_examples, blocks), folder)


def pack_examples(block: Sequence[Example]) -> bytes:
    """Serialise examples. For each field: its dtype, its shape after the first axis, each example's
    length, and the concatenated values."""
    fields = {}
    for name, first in block[0].items() if block else ():
        arrays = [example[name] for example in block]
        lengths = np.array(list(map(len, arrays)), "<i8").tobytes()
        values = np.concatenate(arrays, dtype=first.dtype).tobytes()
        fields[name] = (first.dtype.str, first.shape[1:], lengths, values)
    return msgspec.msgpack.encode((len(block), fields))


def write_packed(blocks: Iterable[bytes], folder: Path) -> int:
    """Write the dataset from what `pack_examples` gave, and return the number of examples."""
    count = 0
    fields: dict[str, dict[str, Any]] = {}
    with ExitStack() as stack:
        files = {}
        for size, packed in map(msgspec.msgpack.decode, blocks):
            count += size
            for name, (dtype, later_axes, lengths, content) in packed.items():
                if name not in fields:
                    fields[name] = {"dtype": dtype, "shape": [0, *later_axes]}
                    files[name] = [
                        stack.enter_context((folder / f"{name}.{suffix}").open("wb"))
                        for suffix in ("values", "offsets")
                    ]
                    files[name][1].write(np.zeros(1, "<i8").tobytes())
                field, (values, offsets) = fields[name], files[name]
                ends = field["shape"][0] + np.cumsum(np.frombuffer(lengths, "<i8"), dtype="<i8")
                values.write(np.frombuffer(content, dtype).astype(field["dtype"], copy=False).data)
                offsets.write(ends.tobytes())
                field["shape"][0] = int(ends[-1])
    write_json(
        folder / "dataset.json", {"format": DATASET_FORMAT, "examples": count, "fields": fields}
    )
    return count


def _map(path: Path, dtype: str, shape: list[int]) -> np.ndarray:
    if 0 in shape:  # An empty file cannot be mapped.
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape)))


class Dataset:
    """Read-only examples by index. Opening one reads nothing but its description."""

    def __init__(self, folder: Path) -> None:
        description = read_json(folder / "dataset.json")
        check_format(description["format"], DATASET_FORMAT, folder)
        self._count: int = description["examples"]
        self.values, self._offsets = {}, {}
        for name, field in description["fields"].items():
            self.values[name] = _map(folder / f"{name}.values", field["dtype"], field["shape"])
            self._offsets[name] = _map(folder / f"{name}.offsets", "<i8", [self._count + 1])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Example:
        return {
            name: self.values[name][offsets[index] : offsets[index + 1]]
            for name, offsets in self._offsets.items()
        }

    def lengths(self, field: str) -> np.ndarray:
        offsets = self._offsets[field]
        lengths = np.empty(self._count, np.int32)
        return np.subtract(offsets[1:], offsets[:-1], out=lengths, casting="unsafe")


class Windows:
    """A dataset read as one stream, in windows of `width` + 1 steps. The extra step is the last
    target, and the first input of the next window."""

    def __init__(self, dataset: Dataset, width: int) -> None:
        self._values, self._width = dataset.values, width
        self._count = self.steps_in(dataset) // width

    @staticmethod
    def steps_in(dataset: Dataset) -> int:
        """The number of values that can be predicted, which is all but the first."""
        return max(0, min(map(len, dataset.values.values())) - 1)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Example:
        start = index * self._width
        return {
            name: values[start : start + self._width + 1] for name, values in self._values.items()
        }

    def lengths(self, field: str) -> np.ndarray:
        return np.full(self._count, self._width, np.int32)
