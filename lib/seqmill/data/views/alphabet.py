"""Transcripts as units: characters or subwords. Either kind spells all of Unicode."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.corpora.dialogue.conversation import MARKER, Conversation
from seqmill.data.part import Assets
from seqmill.data.text.bpe import END, UNKNOWN, Subwords
from seqmill.data.text.settings import LARGEST_ALPHABET, AlphabetSettings
from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_json

log = logging.getLogger(__name__)

ALPHABET_FILE, ALPHABET_FORMAT = "alphabet.json", 1
HALF_BYTES = 16
ASCII = ["\n", *map(chr, range(32, 127))]
LEAST_COUNT = 20

_NOT_ASCII = re.compile("[\x80-\U0010ffff]")


def learn_alphabet(settings: AlphabetSettings, inputs: Mapping[str, Any], out: Path) -> None:
    counts: Counter[str] = Counter()
    for conversation in inputs["parsed.train"]:
        for turn in conversation.turns:
            if not turn.isascii():
                counts.update(_NOT_ASCII.findall(turn))
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    room = (settings.size or LARGEST_ALPHABET) - HALF_BYTES - len(ASCII)
    if settings.size:  # The model has the size that was asked for, whatever the text.
        ranked += islice((each for each in map(chr, count(0xA1)) if each not in counts), room)
    else:
        ranked = [character for character in ranked if counts[character] >= LEAST_COUNT]
    characters = ASCII + ranked[:room]
    write_json(out / ALPHABET_FILE, {"format": ALPHABET_FORMAT, "characters": characters})
    spelled = counts.total() - sum(counts[character] for character in characters)
    log.info(f"{HALF_BYTES + len(characters):,} units; {spelled:,} rare characters go as bytes")


class Vocabulary(ABC):
    size: int
    unit: str
    newline: int
    """The unit that ends a line."""
    marker: list[int]
    """The units that start a turn."""
    unsaid: list[int]
    """The units that no reply may hold, since they would start another turn."""

    @staticmethod
    def open(assets: Assets) -> "Vocabulary":
        return Pieces(assets["bpe"]) if "bpe" in assets else Characters(assets["alphabet"])

    @abstractmethod
    def encode(self, conversation: Conversation) -> np.ndarray:
        """Its transcript."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text, without bytes that form no character. More ids only ever add to its end."""


class _Spellings(dict[int, str]):
    """For `str.translate`: the ids of each character, themselves as code points."""

    def __missing__(self, code: int) -> str:
        return "".join(chr(int(digit, 16)) for digit in chr(code).encode().hex())


class Characters(Vocabulary):
    """A character without a unit is spelled in UTF-8, each byte as two of the first 16 units.
    Whole bytes would take 256 units, where the original has 128 in all."""

    unit = "characters"

    def __init__(self, folder: Path) -> None:
        stored = read_json(folder / ALPHABET_FILE)
        check_format(stored["format"], ALPHABET_FORMAT, folder / ALPHABET_FILE)
        self._names = [*"0123456789abcdef", *stored["characters"]]
        ids = {name: index for index, name in enumerate(stored["characters"], HALF_BYTES)}
        self._spellings = _Spellings({ord(name): chr(index) for name, index in ids.items()})
        self.size, self.newline = len(self._names), ids["\n"]
        self.marker, self.unsaid = [ids[character] for character in MARKER], [ids[">"]]

    def encode(self, conversation: Conversation) -> np.ndarray:
        spelled = conversation.transcript().translate(self._spellings)
        ids = np.frombuffer(spelled.encode("utf-16-le"), "<u2")
        return ids.astype(np.uint8) if self.size <= 256 else ids

    def decode(self, ids: Sequence[int]) -> str:
        pieces = []
        for is_bytes, run in groupby(ids, HALF_BYTES.__gt__):
            text = "".join(map(self._names.__getitem__, run))
            if is_bytes:
                text = bytes.fromhex(text[: len(text) // 2 * 2]).decode(errors="ignore")
            pieces.append(text)
        return "".join(pieces)


class Pieces(Vocabulary):
    unit = "subwords"

    def __init__(self, folder: Path) -> None:
        self._subwords = Subwords(folder)
        self.size, self.newline = len(self._subwords), END
        self._bytes = [each.encode(errors="surrogateescape") for each in self._subwords.spellings()]
        self._bytes[END] = b"\n"
        self.marker = self._subwords.encode(MARKER)[:-1].tolist()
        self.unsaid = [UNKNOWN, *(index for index, own in enumerate(self._bytes) if b">" in own)]

    def encode(self, conversation: Conversation) -> np.ndarray:
        return np.concatenate(list(map(self._subwords.encode, conversation.lines())))

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._bytes.__getitem__, ids)).decode(errors="ignore")
