"""Noticing that outputs are written in another style than their references."""

import logging
import unicodedata
from collections.abc import Callable, Sequence

from seqmill.text.normalization import APOSTROPHES
from seqmill.wording import counted

log = logging.getLogger(__name__)

KINDS: dict[str, Callable[[str], bool]] = {
    "upper-case letters": str.isupper,
    "lower-case letters": str.islower,
    "punctuation": lambda sign: unicodedata.category(sign)[0] == "P" and sign not in APOSTROPHES,
    "digits": str.isdigit,
}
LEAST_SHARE = 0.01
"""The share of outputs from which on it warns. Rarer cases are ordinary errors of the model."""


def warn_of_other_conventions(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    """A word in another style counts as an error, even if it was recognised correctly."""
    in_references = set("".join(references))
    in_outputs = set("".join(hypotheses)) - in_references
    found = []
    for kind, is_of_kind in KINDS.items():
        if not any(map(is_of_kind, in_references)) and (
            signs := set(filter(is_of_kind, in_outputs))
        ):
            outputs = [text for text in hypotheses if not signs.isdisjoint(text)]
            if len(outputs) >= LEAST_SHARE * len(hypotheses):
                word = next(word for word in outputs[0].split() if not signs.isdisjoint(word))
                found.append(f"{kind} (in {len(outputs):,}, as in `{word[:30]}`)")
    if found and in_references:
        log.warning(
            f"the {counted(len(hypotheses), 'output has', 'outputs have')} what no reference has: "
            f"{', '.join(found)}. "
            "These count as errors. To compare words alone, set `case`, `strip_punctuation` or "
            "`normalizer` in the experiment's `score`, or use the like options of `seqmill score`."
        )
