"""The output units of a speech recogniser: characters or subwords."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.text.bpe import UNKNOWN, Subwords, write_bpe
from seqmill.data.text.settings import UnitsJob
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from seqmill.wording import counted

log = logging.getLogger(__name__)

ALPHABET_FILE = "alphabet.json"
FIRST_UNIT = 2
"""Among the tokens of beam search, the units follow the end and the unknown token."""
SPACE = "\u2581"
"""As in sentencepiece, this character marks the start of a word."""


def learn_units(settings: UnitsJob, inputs: Mapping[str, Any], out: Path) -> None:
    words: Counter[str] = Counter()
    for item in inputs["parsed.train"]:
        words.update(settings.text.apply(item.text_of(settings.side)).split())
    if not words:
        texts = "transcripts" if settings.side == "text" else "translations"
        raise UserError(f"the training {texts} hold no word. Check them, and the `text` section.")
    if settings.bpe:
        write_bpe(words, settings.bpe, out)
        return
    alphabet = [SPACE, *sorted(set("".join(words)) - {SPACE})]
    write_json(out / ALPHABET_FILE, alphabet)
    log.info(f"the alphabet has {counted(len(alphabet), 'character')}: {''.join(alphabet[:200])}")


class Units(ABC):
    names: list[str]
    """Each unit as text, by its id."""
    rates_every_frame = False
    """Whether a word's confidence is of all its frames, or of the first frame of each unit."""

    @staticmethod
    def open(folder: Path) -> "Units":
        """Load the units that `learn_units` wrote to the folder."""
        alphabet = read_json(folder / ALPHABET_FILE)
        return Characters(alphabet) if alphabet else Pieces(folder)

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def encode(self, text: str) -> np.ndarray:
        """The ids of the text, without the characters that no unit spells."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Words with single spaces between them."""

    def spelling(self, word: str) -> list[int] | None:
        """The ids that spell the whole word, if there are any."""
        ids = self.encode(word).tolist()
        return ids if self.decode(ids) == word else None


class Characters(Units):
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.space = self.names.index(SPACE)
        self._ids = {name: index for index, name in enumerate(self.names)} | {" ": self.space}

    def encode(self, text: str) -> np.ndarray:
        return np.array([self._ids[each] for each in text if each in self._ids], np.int32)

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join("".join(self.names[index] for index in ids).replace(SPACE, " ").split())


class Pieces(Units):
    def __init__(self, folder: Path) -> None:
        self._subwords = Subwords(folder)
        self.names = self._subwords.pieces(range(len(self._subwords)))

    def encode(self, text: str) -> np.ndarray:
        ids = self._subwords.encode(text)[:-1].astype(np.int32)
        return ids[ids != UNKNOWN]

    def decode(self, ids: Sequence[int]) -> str:
        return self._subwords.decode([index for index in ids if index != UNKNOWN])
