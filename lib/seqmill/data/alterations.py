"""Items whose text a model could not read or write whole. They are counted beside the score.

A search lists them in the decoded file `altered`, each as the item's number and what happened.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path

from seqmill.files.lines import read_lines
from seqmill.wording import counted

log = logging.getLogger(__name__)

ALTERED_FILE = "altered"


class Alteration(StrEnum):
    CUT_INPUT = "cut_input"
    CUT_OUTPUT = "cut_output"
    EMPTY_OUTPUT = "empty_output"
    LOST_EXAMPLES = "lost_examples"
    UNREADABLE_INPUT = "unreadable_input"
    UNWRITABLE_REFERENCE = "unwritable_reference"


_WORDING: dict[str, tuple[str, str]] = {
    Alteration.CUT_INPUT: ("input", "cut to the length that the model can read"),
    Alteration.CUT_OUTPUT: ("output", "cut at `decode.max_length` or at the model's own limit"),
    Alteration.EMPTY_OUTPUT: ("answer", "left empty"),
    Alteration.LOST_EXAMPLES: ("prompt", "with fewer examples, for lack of room"),
    Alteration.UNREADABLE_INPUT: ("input", "with characters that the tokenizer lacks"),
    Alteration.UNWRITABLE_REFERENCE: ("reference", "with characters that the model cannot write"),
}


class AlterationWarnings:
    """Warns of each kind once. Training and `predict` have no score for a count to stand beside."""

    def __init__(self) -> None:
        self._told = set[Alteration]()

    def __call__(self, alterations: Iterable[Alteration]) -> None:
        for alteration in sorted(set(alterations) - self._told):
            log.warning(f"at least {describe_alterations({alteration: 1})}")
            self._told.add(alteration)


def count_alterations(decoded: Path) -> dict[str, int]:
    if not (path := decoded / ALTERED_FILE).is_file():
        return {}
    return dict(sorted(Counter(line.partition("\t")[2] for line in read_lines(path)).items()))


def describe_alterations(counts: Mapping[str, int]) -> str:
    return ", ".join(
        f"{counted(count, _WORDING[kind][0])} {_WORDING[kind][1]}" for kind, count in counts.items()
    )
