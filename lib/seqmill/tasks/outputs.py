"""What a search finds for one item in each task, and the files that decoding writes of it."""

import json
import re
from collections.abc import Set
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from seqmill.data.alterations import ALTERED_FILE, Alteration
from seqmill.data.classes import Classes
from seqmill.data.corpora.dialogue.conversation import MARKER, Conversation, turns_answered
from seqmill.data.corpora.labelled.brackets import bracketed
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.scoring.transcripts import kaldi_line

TURNS_SHOWN = 3
FIRST_PASS = "first-pass"
"""The role by which rescoring reads the job that wrote the n-best lists."""
PROMPT_FILE = "prompt.txt"
"""The first item within its prompt."""


class NbestEntry(NamedTuple):
    text: str
    features: dict[str, float]
    """The parts of its score, before their weights."""
    score: float

    def followed_by(self, other: "NbestEntry") -> "NbestEntry":
        features = {name: self.features.get(name, 0) + n for name, n in other.features.items()}
        return NbestEntry(f"{self.text} {other.text}".strip(), features, self.score + other.score)

    @classmethod
    def of_line(cls, line: str) -> Self:
        text, shown, score = line.split(" ||| ", 1)[1].rsplit(" ||| ", 2)
        features = re.findall(r"(\S+)= (\S+)", shown)
        return cls(text, {name: float(value) for name, value in features}, float(score))

    def line(self, number: int) -> str:
        """In Moses's format."""
        shown = " ".join(f"{name}= {value:.4f}" for name, value in self.features.items())
        return f"{number} ||| {self.text} ||| {shown} ||| {self.score:.4f}\n"


@dataclass
class Output:
    """The result for one example. A family may subclass it to carry more."""

    text: str
    nbest_entries: list[NbestEntry] | None = field(default=None, kw_only=True)
    """With `decode.nbest`: best first, or in the order in which they were drawn."""
    alterations: Set[Alteration] = field(default=frozenset(), kw_only=True)

    def lines(self, number: int, item: Any) -> dict[str, str]:
        """What it adds to each file of the result, by the file's suffix."""
        files = {"hyp": self.text + "\n"}
        if self.nbest_entries is not None:
            files["nbest"] = "".join(entry.line(number) for entry in self.nbest_entries)
        if self.alterations:  # A split in which nothing was altered gets no such file.
            lines = (f"{number + 1}\t{each}\n" for each in sorted(self.alterations))
            files[ALTERED_FILE] = "".join(lines)
        return files


@dataclass
class AlignedTranslation(Output):
    alignment: str

    def lines(self, number: int, item: Any) -> dict[str, str]:
        return super().lines(number, item) | {"align": self.alignment + "\n"}


@dataclass
class Transcript(Output):
    words: list[TimedWord]

    @classmethod
    def of(cls, words: list[TimedWord]) -> Self:
        return cls(" ".join(word.text for word in words), words)

    def lines(self, number: int, item: Utterance) -> dict[str, str]:
        confidence = fmean([word.confidence or 0.0 for word in self.words] or [0.0])
        record = {"id": item.id, "text": self.text, "confidence": round(confidence, 4)}
        return super().lines(number, item) | {
            "text": kaldi_line(item.id, self.text),
            "ctm": ctm_lines(item, self.words),
            "jsonl": json.dumps(record, ensure_ascii=False) + "\n",
        }


@dataclass
class Labelling(Output):
    probabilities: np.ndarray
    """[nodes, classes]. The root is the last node, or the only one."""
    classes: Classes
    has_phrases: bool

    def lines(self, number: int, item: Tree) -> dict[str, str]:
        names, probabilities = self.classes.names, self.probabilities
        labels = [names[index] for index in probabilities.argmax(axis=1)]
        at_root = [round(probability, 6) for probability in probabilities[-1].tolist()]
        details: dict[str, object] = {
            "probabilities": dict(zip(names, at_root, strict=True)),
            "labels": labels,
        }
        if self.classes.polarities.any():
            details["polarities"] = self.classes.polarity_of(probabilities).tolist()
        files = super().lines(number, item) | {"jsonl": json.dumps(details) + "\n"}
        if self.has_phrases:
            files["trees"] = bracketed(item.words, item.sizes, labels) + "\n"
        return files


@dataclass
class Reply(Output):
    bits: float
    """Of the whole conversation."""

    def lines(self, number: int, item: Conversation) -> dict[str, str]:
        prompt = item.turns[: turns_answered(len(item.turns))][-TURNS_SHOWN:]
        sample = "".join(f"{MARKER}{turn}\n" for turn in prompt) + f"model: {self.text}\n\n"
        return super().lines(number, item) | {"bits": f"{self.bits:.4f}\n", "samples.txt": sample}
