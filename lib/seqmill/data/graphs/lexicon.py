"""From words to units: phones by a lexicon, or else letters."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from seqmill.data.graphs.settings import UnitSettings
from seqmill.data.text.language_model import MARKERS, MOST_UNKNOWN
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError
from seqmill.files.lines import read_lines

log = logging.getLogger(__name__)

SILENCE, GARBAGE = 0, 1
"""The first two units. The second stands for each whole word that has no pronunciation."""
MOST_MISSED = 0.01
"""The share of words that may miss their entry by case or punctuation alone, as `[noise]` does."""

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_COMMENT = re.compile(r"^(;;;|##|# ).*|\s#\s.*")
_PHRASE = re.compile(r"[^\s]+ +[^\s\d][^\t]*\t *\S")
_NUMBER = re.compile(r"\d*\.\d+(e-?\d+)?|\d+e-\d+")

Pronunciation = tuple[int, ...]
Choices = list[tuple[Pronunciation, float]]
"""The ways to say one word or pause, with their probabilities."""


def read_lexicon(
    path: Path, encoding: str | None, text: Normalization
) -> dict[str, list[tuple[str, ...]]]:
    """Each word's pronunciations. Words are normalised as transcripts are.

    A word that loses punctuation so, such as `in.` for inch, counts only if the lexicon has no
    entry for what is left of it.
    """
    entries: dict[str, list[tuple[str, ...]]] = {}
    has_own_entry: set[str] = set()
    keeping_punctuation = text.model_copy(update={"strip_punctuation": False})
    for number, line in enumerate(read_lines(path, encoding), 1):
        entry = _COMMENT.sub("", line.lstrip("\ufeff \t"))
        # Several words before a tab are a phrase, which no word of a transcript can be.
        if not (fields := entry.split()) or _PHRASE.match(entry):
            continue
        written, *phones = fields
        # Kaldi's lexiconp.txt and the Montreal aligner put probabilities before the phones.
        if len(phones) > 1 and phones[0] == "1":
            del phones[0]
        while phones and _NUMBER.fullmatch(phones[0]):
            del phones[0]
        if not phones:
            raise UserError(
                f"{path}, line {number}: found `{line[:80]}`, but a line of a lexicon is a word "
                "and its phones, as in `TWO T UW`."
            )
        written = _VARIANT.sub("", written)
        word = text.apply(written)
        if text.strip_punctuation and word != keeping_punctuation.apply(written):
            if word in has_own_entry:
                continue
        elif word not in has_own_entry:
            has_own_entry.add(word)
            entries.get(word, []).clear()
        if word and tuple(phones) not in entries.setdefault(word, []):
            entries[word].append(tuple(phones))
    return entries


@dataclass
class Lexicon:
    units: list[str]
    """Their names, by id."""
    entries: dict[str, list[list[int]]] | None
    """None if words are spelled."""
    silence_at_edges: float
    silence_between_words: float

    def __post_init__(self) -> None:
        self._ids = {name: unit for unit, name in enumerate(self.units) if unit > GARBAGE}

    @classmethod
    def learn(cls, words: Counter[str], settings: UnitSettings, text: Normalization) -> Self:
        """Its units are those of these words, since no others could be trained."""
        entries = None
        if settings.lexicon:
            entries = read_lexicon(settings.lexicon.local, settings.encoding, text)
            _check_coverage(entries, words, settings.lexicon.local)
            names = {name for word in words for way in entries.get(word, ()) for name in way}
        else:
            names = set("".join(words.keys() - MARKERS))
        units = ["<silence>", "<garbage>", *sorted(names)]
        lexicon = cls(units, None, settings.silence_at_edges, settings.silence_between_words)
        if entries is not None:
            lexicon.entries = {word: lexicon._as_ids(ways) for word, ways in entries.items()}
        return lexicon

    def pronunciations(self, word: str) -> list[Pronunciation]:
        if self.entries is None:
            return [] if word in MARKERS else list(map(tuple, self._as_ids([word])))
        return list(map(tuple, self.entries.get(word, ())))

    def choices(self, words: Sequence[str]) -> list[Choices]:
        """All ways to say a transcript: one choice from each entry, in order."""
        if not words:
            return [_pause(1)]
        slots = [_pause(self.silence_at_edges)]
        for word in words:
            ways = self.pronunciations(word) or [(GARBAGE,)]
            slots += [[(way, 1 / len(ways)) for way in ways], _pause(self.silence_between_words)]
        return [*slots[:-1], slots[0]]

    def _as_ids(self, ways: Sequence[Sequence[str]]) -> list[list[int]]:
        known = (way for way in ways if all(name in self._ids for name in way))
        return [[self._ids[name] for name in way] for way in known]


def _pause(chance: float) -> Choices:
    choices: Choices = [((SILENCE,), chance), ((), 1 - chance)]
    return [choice for choice in choices if choice[1]]


def _check_coverage(known: Collection[str], words: Counter[str], path: Path) -> None:
    unknown = Counter({word: count for word, count in words.items() if word not in known})
    if not unknown:
        return
    share = unknown.total() / words.total()
    commonest = ", ".join(f"`{word}`" for word, _ in unknown.most_common(5))
    facts = f"{path} lacks {share:.1%} of the training transcripts' words, such as {commonest}"
    if share > MOST_UNKNOWN:
        raise UserError(f"{facts}. If they differ in case only, set `text.case`.")
    plain = Normalization(case="lower", strip_punctuation=True)
    listed = set(map(plain.apply, known))
    missed = Counter(
        {w: n for w, n in unknown.items() if w not in MARKERS and plain.apply(w) in listed}
    )
    if (share := missed.total() / words.total()) > MOST_MISSED:
        raise UserError(
            f"{path} has {share:.1%} of the training transcripts' words only in another case or "
            f"with other punctuation, such as `{missed.most_common(1)[0][0]}`, so they would never "
            "be recognised. Set `text.case` and `text.strip_punctuation`, or add the words."
        )
    log.warning(f"{facts}. They are trained as garbage, and never recognised.")
