"""Pretrained word vectors: from GloVe's or word2vec's text to a memory-mapped table."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json, write_json
from seqmill.files.lines import read_lines
from seqmill.files.streams import open_binary
from seqmill.text.hashes import hash_texts
from seqmill.text.settings import VectorsJob
from seqmill.text.words import BRACKETS

log = logging.getLogger(__name__)

VECTORS_FORMAT = 1
LINES_PER_BLOCK = 2048

Line = tuple[int, str]

_HEADER = re.compile(r"([0-9]+) ([0-9]+)")
_BINARY = re.compile(rb"\d+ \d+ ?\n[^\n ]+ [^\n]*[\x00-\x08]")
# Files differ in whether they were learned from text in the treebank's spelling.
_OTHER_SPELLINGS = {
    **{bracket: (escape, escape.lower()) for escape, bracket in BRACKETS.items()},
    **dict.fromkeys(("``", "''"), ('"',)),
}


def store_vectors(settings: VectorsJob, inputs: object, out: Path) -> None:
    """Stream the file into `out`. Only the words' hashes stay in memory."""
    path = settings.file.local
    lines, size, announced = _open(path, settings.encoding)
    hashes = []
    with (out / "vectors.f32").open("wb") as table:
        while block := list(islice(lines, LINES_PER_BLOCK)):
            words, vectors = _parse(block, size, path)
            hashes.append(hash_texts(unicodedata.normalize("NFC", word) for word in words))
            table.write(vectors.tobytes())
    count = sum(map(len, hashes))
    if announced not in (None, count):
        raise UserError(
            f"{path}: the first line announces {announced:,} words, but {count:,} follow. "
            "If the file is meant to be a part of another, remove that line."
        )
    if not count:
        raise UserError(f"{path} holds no word vectors.")
    distinct, rows = np.unique(np.concatenate(hashes), return_index=True)
    np.save(out / "hashes.npy", distinct)
    np.save(out / "rows.npy", rows)
    write_json(out / "vectors.json", {"format": VECTORS_FORMAT, "shape": [count, size]})
    repeated = count - len(distinct)
    log.info(
        f"{len(distinct):,} words with vectors of size {size}"
        + f"; {repeated:,} line(s) repeat an earlier word, and are ignored" * bool(repeated)
    )


class WordVectors:
    """What `store_vectors` left in a folder. Opening it reads no vector."""

    def __init__(self, folder: Path) -> None:
        description = read_json(folder / "vectors.json")
        check_format(description["format"], VECTORS_FORMAT, folder)
        shape = tuple(description["shape"])
        self.table = np.asarray(np.memmap(folder / "vectors.f32", "<f4", "r", shape=shape))
        self._hashes, self._rows = (
            np.asarray(np.load(folder / f"{name}.npy", "r")) for name in ("hashes", "rows")
        )

    def row(self, word: str) -> int | None:
        for spelled in (word, *_OTHER_SPELLINGS.get(word, ())):
            wanted = np.uint64(xxh3_64_intdigest(spelled.encode()))
            place = self._hashes.searchsorted(wanted)
            if place < len(self._hashes) and self._hashes[place] == wanted:
                return int(self._rows[place])
        return None


def _open(path: Path, encoding: str | None) -> tuple[Iterator[Line], int, int | None]:
    """The lines of vectors, their size, and their number if word2vec's header gives it."""
    with open_binary(path) as stream:
        if _BINARY.match(stream.peek()):
            raise UserError(
                f"{path} is in word2vec's binary form. Save it as text, for instance by gensim's "
                "`save_word2vec_format(path, binary=False)`."
            )
    # A word may be, or hold, any other kind of space.
    texts = (line.replace("\t", " ").strip(" \r") for line in read_lines(path, encoding))
    lines = ((number, text) for number, text in enumerate(texts, 1) if text)
    first = next(lines, None)
    if first is None:
        return lines, 0, None
    if header := _HEADER.fullmatch(first[1]):
        return lines, int(header[2]), int(header[1])
    size = len(_fields(first[1])) - 1
    return chain([first], lines), size, None


def _parse(block: list[Line], size: int, path: Path) -> tuple[list[str], np.ndarray]:
    words, _, numbers = zip(*(text.partition(" ") for _, text in block), strict=True)
    try:
        if all(numbers):
            vectors = np.loadtxt(numbers, "<f4", comments=None, ndmin=2)
            if vectors.shape == (len(block), size) and np.isfinite(vectors).all():
                return list(words), vectors
    except ValueError:
        pass
    parsed = [_parse_line(text, size, f"{path}, line {number}") for number, text in block]
    return [word for word, _ in parsed], np.array([vector for _, vector in parsed], "<f4")


def _parse_line(text: str, size: int, place: str) -> tuple[str, list[float]]:
    """The slow way, for faults and for words with spaces, of which GloVe 840B has a few."""
    fields = _fields(text)
    vector: list[float] = []
    while len(fields) > 1 and (number := _number(fields[-1])) is not None:
        vector.append(number)
        fields.pop()
    if len(vector) != size or not size:
        raise UserError(
            f"{place}: expected a word and {size or 'its'} finite numbers, but found "
            f"{len(vector)} after `{fields[-1][:50]}`. Mend the line, and check that the file is "
            "in GloVe's or word2vec's text form."
        )
    return " ".join(fields), vector[::-1]


def _fields(text: str) -> list[str]:
    return list(filter(None, text.split(" ")))


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < 3e38 else None  # The range of float32.
