"""Scoring a decoded split of utterances, for any family that recognises speech."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from seqmill.corpora.speech.utterance import Utterance
from seqmill.files.atomic import write_text
from seqmill.scoring.error_rates import Errors, summarize
from seqmill.scoring.error_reports import reports
from seqmill.scoring.nist import stm_line
from seqmill.text.normalization import Normalization


class SpeechSettings(Protocol):
    text: Normalization
    score: Normalization


def score_utterances(
    items: Iterable[Utterance], decoded: Path, settings: SpeechSettings, assets: object, out: Path
) -> dict[str, dict[str, Any]]:
    def normalized(text: str | None) -> str:
        return settings.score.apply(settings.text.apply(text or ""))

    utterances = list(items)
    references = [normalized(utterance.text) for utterance in utterances]
    hypotheses = list(map(normalized, (decoded / "hyp").read_bytes().decode().split("\n")[:-1]))
    words = Errors.of_words(hypotheses, references)
    characters = Errors.of_characters(hypotheses, references)

    files = reports(words, [each.id for each in utterances], [each.speaker for each in utterances])
    # Spelt as the model spells, so that it fits the CTM file.
    files["stm"] = "".join(
        stm_line(each, settings.text.apply(each.text or "")) for each in utterances
    )
    for name, text in files.items():
        write_text(out / name, text)
    return {"wer": summarize(words.counts), "cer": summarize(characters.counts)}
