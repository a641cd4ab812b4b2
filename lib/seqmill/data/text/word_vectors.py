"""Pretrained word vectors: from GloVe's or word2vec's files to a memory-mapped table."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from seqmill.data.text.hashes import hash_texts
from seqmill.data.text.settings import VectorsJob
from seqmill.data.text.words import BRACKETS
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json, write_json
from seqmill.files.compression import BLOCK_BYTES
from seqmill.files.lines import read_lines
from seqmill.files.streams import open_binary
from seqmill.wording import counted

log = logging.getLogger(__name__)

VECTORS_FORMAT = 1
LINES_PER_BLOCK = 2048
LINES_TO_FIND_SIZE = 100
MAX_WORD_BYTES = 10_000
MAX_SIZE = 100_000

Line = tuple[int, str]
Block = tuple[list[str], np.ndarray]
"""Words, and their vectors as [words, size]."""

_HEADER = re.compile(r"([0-9]+) ([0-9]+)")
_BINARY_HEADER = re.compile(rb"(\d+) (\d+) ?\r?\n")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")
# A number that may end a word, as in `route 66` or `web 2.0`, unlike `-0.31`.
_NUMBER_IN_WORD = re.compile(r"[0-9]+|[1-9][0-9]*\.[0-9]")
# Some vector files spell brackets and quotes as the Penn Treebank does, and some do not.
_OTHER_SPELLINGS = {
    **{bracket: (escape, escape.lower()) for escape, bracket in BRACKETS.items()},
    **dict.fromkeys(("``", "''"), ('"',)),
}


def store_vectors(settings: VectorsJob, inputs: object, out: Path) -> None:
    """Stream the file into `out`. Only the words' hashes stay in memory."""
    path = settings.file.local
    blocks, size, announced = _open_binary(path, settings.encoding) or _open(
        path, settings.encoding
    )
    hashes = []
    with (out / "vectors.f32").open("wb") as table:
        for words, vectors in blocks:
            hashes.append(hash_texts(unicodedata.normalize("NFC", word) for word in words))
            table.write(vectors.tobytes())
    count = sum(map(len, hashes))
    if announced not in (None, count):
        raise UserError(
            f"{path}: the first line announces {counted(announced or 0, 'word')}, but "
            f"{counted(count, 'follows', 'follow')}. If the file is meant to be an excerpt, remove "
            "that line."
        )
    if not count:
        raise UserError(f"{path} holds no word vectors.")
    distinct, rows = np.unique(np.concatenate(hashes), return_index=True)
    np.save(out / "hashes.npy", distinct)
    np.save(out / "rows.npy", rows)
    write_json(out / "vectors.json", {"format": VECTORS_FORMAT, "shape": [count, size]})
    repeated = count - len(distinct)
    log.info(
        f"{counted(len(distinct), 'word')} with vectors of size {size}"
        + f"; ignored {counted(repeated, 'line')} with a repeated word" * bool(repeated)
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


def _open_binary(path: Path, encoding: str | None) -> tuple[Iterator[Block], int, int] | None:
    """As `_open`, if the file is in word2vec's binary form, in which each word is followed by a
    space and by its vector as raw floats."""
    with open_binary(path) as stream:
        head = stream.read(BLOCK_BYTES)
    if not (header := _BINARY_HEADER.match(head)) or not 0 < (size := int(header[2])) <= MAX_SIZE:
        return None
    word, _, rest = head[header.end() :].partition(b" ")
    fields = rest.partition(b"\n")[0].decode("latin-1").split()
    if b"\t" in word or (len(fields) >= size and None not in map(_number, fields[-size:])):
        return None
    # A text file with a malformed line.
    if rest[: 4 * size].isascii() and not _CONTROL_BYTE.search(rest):
        return None
    return _binary_blocks(path, header.end(), size, encoding or "utf-8"), size, int(header[1])


def _binary_blocks(path: Path, start: int, size: int, encoding: str) -> Iterator[Block]:
    record = re.compile(rb"\n?([^ ]{0,%d}) (.{%d})" % (MAX_WORD_BYTES, 4 * size), re.DOTALL)
    with open_binary(path) as stream:
        stream.read(start)
        rest, count = b"", 0
        while (data := stream.read(BLOCK_BYTES)) and len(rest) <= MAX_WORD_BYTES + 4 * size + 2:
            data, position, words, floats = rest + data, 0, [], []
            while found := record.match(data, position):
                # word2vec cuts a long word at a byte, even within a character.
                words.append(found[1].decode(encoding, "backslashreplace"))
                floats.append(found[2])
                position = found.end()
            rest, count = data[position:], count + len(words)
            vectors = np.frombuffer(b"".join(floats), "<f4").reshape(-1, size)
            if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
                word = words[is_finite.argmin()][:50]
                raise UserError(
                    f"{path}: the vector of `{word}` holds NaN or infinity. Fix or remove it."
                )
            yield words, vectors
    if rest.strip():
        raise UserError(
            f"{path} is cut short or damaged after {counted(count, 'vector')}. Download or copy it "
            "again."
        )


def _open(path: Path, encoding: str | None) -> tuple[Iterator[Block], int, int | None]:
    """The vectors, their size, and their number if word2vec's header gives it."""
    # Split only at ASCII spaces and tabs, as a word may contain any other kind of space.
    texts = (line.replace("\t", " ").rstrip(" \r") for line in read_lines(path, encoding))
    lines = ((number, text) for number, text in enumerate(texts, 1) if text)
    first = next(lines, None)
    if first is None:
        return iter(()), 0, None
    if header := _HEADER.fullmatch(first[1].lstrip()):
        return _text_blocks(lines, int(header[2]), path), int(header[2]), int(header[1])
    start = [first, *islice(lines, LINES_TO_FIND_SIZE)]
    size = _size_of([text for _, text in start])
    return _text_blocks(chain(start, lines), size, path), size, None


def _size_of(texts: list[str]) -> int:
    """The most common count of numbers at the end of these lines that also suits the first."""
    counts = Counter(len(_last_numbers(text)) for text in texts)
    sizes = sorted(counts, key=lambda size: (-counts[size], size))
    return next(size for size in sizes if _holds_vector(_last_numbers(texts[0]), size))


def _text_blocks(lines: Iterator[Line], size: int, path: Path) -> Iterator[Block]:
    while block := list(islice(lines, LINES_PER_BLOCK)):
        yield _parse(block, size, path)


def _parse(block: list[Line], size: int, path: Path) -> Block:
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
    """The slow path, for malformed lines and for words with spaces, of which GloVe 840B has a
    few."""
    numbers = _last_numbers(text)
    if not size or not _holds_vector(numbers, size):
        word = _fields(text)[: -len(numbers) or None] or [""]
        raise UserError(
            f"{place}: expected a word and {size or 'its'} finite numbers, but found "
            f"{len(numbers)} after `{word[-1][:50]}`. Fix the line, and check that the file is in "
            "GloVe's or word2vec's text format."
        )
    return " ".join(_fields(text)[:-size]), list(map(float, numbers[-size:]))


def _last_numbers(text: str) -> list[str]:
    """The numbers that end a line. Its first field is its word, unless that is a space."""
    fields = _fields(text)
    if not text.startswith(" "):
        del fields[0]
    return list(takewhile(lambda field: _number(field) is not None, reversed(fields)))[::-1]


def _holds_vector(numbers: list[str], size: int) -> bool:
    """Whether the last `size` are a vector, and any before them are evidently part of the word."""
    if len(numbers) <= size:
        return len(numbers) == size
    extra, vector = numbers[: len(numbers) - size], numbers[len(numbers) - size :]
    is_word = _NUMBER_IN_WORD.fullmatch
    return all(map(is_word, extra)) and not all(map(is_word, vector))


def _fields(text: str) -> list[str]:
    return list(filter(None, text.split(" ")))


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < 3e38 else None  # The range of float32.
