"""Byte-pair encoding by sentencepiece. Text is not normalised, apart from its white space."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from seqmill.data.text.settings import BpeJob
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json

log = logging.getLogger(__name__)

MODEL_FILE, TAGS_FILE = "sentencepiece.model", "tags.json"
END, UNKNOWN = 0, 1
"""The end token also starts a sentence."""

LONGEST_WORD_LEARNED = 1000  # sentencepiece aborts on a word of 65,536 characters.
MOST_WORDS_REMEMBERED = 3_000_000  # About 500 MB.


def learn_bpe(settings: BpeJob, inputs: Mapping[str, Any], out: Path) -> None:
    train = inputs["parsed.train"]
    words: Counter[str] = Counter()
    for item in islice(train, 0, None, -(-len(train) // settings.sample)):
        for side, text in item.texts().items():
            if side in settings.sides or not settings.sides:
                words.update(text.split())
    write_bpe(words, settings, out)


def write_bpe(words: Counter[str], settings: BpeJob, out: Path) -> None:
    if not words:
        raise UserError("the training data has no text to learn subwords from")
    # Counted words spare sentencepiece the whole text.
    counted = (
        f"{word[start : start + LONGEST_WORD_LEARNED]}\t{count}"
        for word, count in sorted(words.items())
        for start in range(0, len(word), LONGEST_WORD_LEARNED)
    )
    model, tags = BytesIO(), list(filter(None, settings.tags))
    reserved: dict[str, Any] = {"control_symbols": tags} if tags else {}  # No text gives these.
    try:
        SentencePieceTrainer.train(
            sentence_iterator=counted,
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=settings.size,
            character_coverage=settings.character_coverage,
            byte_fallback=settings.byte_fallback,
            normalization_rule_name="identity",
            eos_id=END,
            unk_id=UNKNOWN,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
            **reserved,
        )
    except RuntimeError as error:
        raise _explain(str(error), settings) from None
    (out / MODEL_FILE).write_bytes(model.getvalue())
    if settings.tags:
        write_json(out / TAGS_FILE, settings.tags)
    log.info(f"learned {settings.size:,} subwords from {len(words):,} different words")


def read_tags(folder: Path) -> list[str]:
    return read_json(folder / TAGS_FILE) or []


def _explain(message: str, settings: BpeJob) -> UserError:
    setting = f"`{settings.size_key}` is {settings.size}"
    if most := re.search(r"<= (\d+)", message):
        return UserError(f"{setting}, but this training data gives at most {most[1]} subwords")
    if least := re.search(r"\d+ vs (\d+)", message):
        return UserError(f"{setting}, but this training data's characters need at least {least[1]}")
    return UserError(f"{setting}, and sentencepiece cannot learn that: {message}")


class _WordCache(dict[str, bytes]):
    """The ids of each word, as bytes. No subword crosses a space, so a word is always cut alike,
    and looking it up is several times as fast as cutting it again."""

    def __init__(self, processor: SentencePieceProcessor, dtype: np.dtype) -> None:
        self._processor, self._dtype = processor, dtype

    def __missing__(self, word: str) -> bytes:
        if len(self) >= MOST_WORDS_REMEMBERED:
            self.clear()
        self[word] = np.array(self._processor.encode(word), self._dtype).tobytes()
        return self[word]


class Subwords:
    """A learned vocabulary."""

    def __init__(self, folder: Path) -> None:
        self.processor = SentencePieceProcessor(model_proto=(folder / MODEL_FILE).read_bytes())
        self._dtype = np.dtype("<u2" if len(self) <= 2**16 else "<i4")
        self._ids_of = _WordCache(self.processor, self._dtype).__getitem__
        self._end = np.array([END], self._dtype).tobytes()
        self.tags = {tag: self.processor.piece_to_id(tag) for tag in read_tags(folder)}

    def __len__(self) -> int:
        return self.processor.get_piece_size()

    def encode(self, text: str) -> np.ndarray:
        """The ids of the text, and the end token."""
        return np.frombuffer(b"".join(map(self._ids_of, text.split())) + self._end, self._dtype)

    def encode_tagged(self, text: str) -> np.ndarray:
        """For a source whose first word is its corpus's tag. An empty one stays empty."""
        tag, rest = [*text.split(maxsplit=1), "", ""][:2]
        if tag and tag in self.tags:
            return np.insert(self.encode(rest), 0, [self.tags[tag]] * bool(rest))
        if tag and "" not in self.tags:
            raise UserError(
                f"this model reads a tag before each source, but {text[:40]!r} has none. Start it "
                f"with one of {', '.join(self.tags)}, or give its corpus a `tag`."
            )
        return self.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        """One line of text, whatever bytes the ids spell."""
        return " ".join(self.processor.decode(list(ids)).split())

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.processor.id_to_piece(int(index)) for index in ids]

    def spellings(self) -> list[str]:
        """The text of each subword, with a leading space if it starts a word. A byte that is no
        character is written as by Python's `surrogateescape`."""
        return [
            bytes.fromhex(piece[3:5]).decode(errors="surrogateescape")
            if self.processor.is_byte(index)
            else piece.replace("\u2581", " ")
            for index, piece in enumerate(self.pieces(range(len(self))))
        ]
