"""Bringing outputs and references into one style, so that only their words are compared.

Where punctuation is ignored because the references have none, signs that are spoken still count,
as in `-5`, `3.5` and `5%`.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import regex

from seqmill.data.text.normalization import MARKER, Normalization, without_inner_punctuation
from seqmill.data.text.scripts import evident_language, split_unspaced
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.errors import UserError
from seqmill.scoring.error_rates import Errors
from seqmill.scoring.transcripts import Transcripts

log = logging.getLogger(__name__)

LEAST_SHARE = 0.01
"""From this share on, outputs have another style. Rarer cases are ordinary errors of the model."""

_SENTENCE_PUNCTUATION = regex.compile(r"\p{Terminal_Punctuation}")
_PUNCTUATION = regex.compile(
    r"""(?! (?<=\w)'\w                  # Not the apostrophe within a word,
          | [%％٪‰&＆@\#§]              # a sign that is spoken,
          | (?<=^|\W|\p{Han})-\d        # a minus,
          | (?<=\d)[.,:/]\d             # or what joins the parts of a number.
        )\p{P}""",
    regex.VERBOSE,
)
_NUMBER = regex.compile(r"\P{L}*\d\P{L}*")

Section = TypeVar("Section", bound=Normalization)


def normalized(
    texts: Transcripts, score: ScoreNormalization, text: Normalization | None = None
) -> Transcripts:
    """Both sides as they are compared. `text` is how a model's training transcripts were made."""
    score.check_normalizer(texts.references)
    text = text or Normalization()
    text = _with(text, language=text.language or evident_language(texts.references))
    score = _with(score, language=score.language or text.language)
    ways = [(text, score)]
    if text.strip_punctuation:
        # A model that was trained so writes `noise` for `[noise]`, and `$20 50` for `$20.50`. Any
        # other needs `score` to see the punctuation. Each utterance is read in the way that fits.
        dropped = text.drop_words + score.drop_words
        last = _with(score, strip_punctuation=True, drop_words=dropped)
        ways.append((_with(text, strip_punctuation=False), last))
    readings = [
        [[then.apply(first.apply(line)) for line in side] for side in texts.sides]
        for first, then in ways
    ]
    hypotheses, references = _with_fewest_errors(readings)
    texts = in_one_case(
        replace(texts, hypotheses=hypotheses, references=references), score.language
    )
    return _without_foreign_punctuation(texts)


def in_one_case(texts: Transcripts, language: str | None) -> Transcripts:
    """References that are all in one case cannot tell whether an output's case is right."""
    said = MARKER.sub("", "\n".join(texts.references))
    if not (said.islower() or said.isupper()):
        return texts
    casing = Normalization(case="lower" if said.islower() else "upper", language=language)
    is_other = str.isupper if said.islower() else str.islower
    if not _is_common([any(map(is_other, MARKER.sub("", line))) for line in texts.hypotheses]):
        return texts
    log.info(f"all references are in {casing.case} case, so the outputs' case is ignored")
    hypotheses, references = (list(map(casing.apply, side)) for side in texts.sides)
    return replace(texts, hypotheses=hypotheses, references=references)


def check_numbers(texts: Transcripts, score: ScoreNormalization) -> None:
    """Refuse outputs whose digits would count as errors against numbers that are spelled out."""
    if score.normalizer == "whisper-english" or regex.search(r"\d", "".join(texts.references)):
        return
    heard, said = (split_unspaced(" ".join(side)) for side in texts.sides)
    numbers = list(filter(_NUMBER.fullmatch, heard))
    if not said or len(numbers) < LEAST_SHARE * max(len(heard), len(said)):
        return
    found = (
        f"the outputs write numbers in digits, such as `{numbers[0][:30]}`, and no reference does"
    )
    if not score.normalizer:
        raise UserError(
            f"{found}, so right numbers would count as errors. Set `score.normalizer` or "
            "`--normalizer`: `whisper-english` reads both forms alike, and `whisper-basic`, for "
            "other languages, counts them as errors all the same."
        )
    log.warning(f"{found}. With `{score.normalizer}`, these count as errors")


def _with(section: Section, **changes: object) -> Section:
    return section.model_copy(update=changes)


def _with_fewest_errors(readings: list[list[list[str]]]) -> list[list[str]]:
    """[sides, utterances] from [readings, sides, utterances]. The first of equal readings wins."""
    if readings[0] == readings[-1]:
        return readings[0]
    errors = [Errors.of_words(*sides).counts[:, 1:].sum(axis=1) for sides in readings]
    best = np.argmin(errors, axis=0).tolist()
    return [[readings[way][side][place] for place, way in enumerate(best)] for side in (0, 1)]


def _without_foreign_punctuation(texts: Transcripts) -> Transcripts:
    """If the references are not punctuated, remove the signs that only outputs have."""
    said = "\n".join(texts.references)
    if _SENTENCE_PUNCTUATION.search(MARKER.sub("", said)):
        return texts
    known = set(_PUNCTUATION.findall(said))

    def stripped(line: str) -> str:
        if known.issuperset(_PUNCTUATION.findall(line)):
            return line
        line = without_inner_punctuation(line)
        return " ".join(_PUNCTUATION.sub(lambda s: s[0] if s[0] in known else " ", line).split())

    hypotheses = list(map(stripped, texts.hypotheses))
    if not _is_common([a != b for a, b in zip(hypotheses, texts.hypotheses, strict=True)]):
        return texts
    log.info("the references have no punctuation, so that of the outputs is ignored")
    return replace(texts, hypotheses=hypotheses)


def _is_common(in_output: Sequence[bool]) -> bool:
    return sum(in_output) >= LEAST_SHARE * len(in_output)
