"""Scoring a decoded split of utterances against their translations."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.part import Assets
from seqmill.data.text.normalization import Normalization
from seqmill.scoring.decoded import read_outputs
from seqmill.scoring.settings import BleuSettings
from seqmill.scoring.translation import corpus_scores, score_translations


def score_utterances(
    utterances: Iterable[Utterance], decoded: Path, settings: Any, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    score = getattr(settings, "score", BleuSettings())
    return score_translations(
        *_normalized(read_outputs(decoded), utterances, settings),
        tokenize=score.tokenize,
        lowercase=score.lowercase,
        language=score.language,
    )


def bleu_and_chrf(
    outputs: list[str], utterances: list[Utterance], settings: Any
) -> dict[str, float]:
    outputs, references = _normalized(outputs, utterances, settings)
    return corpus_scores(outputs, [[each] for each in references], settings)


def _normalized(
    outputs: list[str], utterances: Iterable[Utterance], settings: Any
) -> tuple[list[str], list[str]]:
    """The outputs and the references after `text`, which by default keeps case and punctuation."""
    apply = getattr(settings, "text", Normalization()).apply
    return list(map(apply, outputs)), [apply(each.translation or "") for each in utterances]
