"""Scoring recognised speech, of any family or of another system."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from seqmill.corpora.speech.utterance import Utterance
from seqmill.files.atomic import write_text
from seqmill.scoring.conventions import warn_of_other_conventions
from seqmill.scoring.error_rates import (
    Aligner,
    Errors,
    fewest_edits,
    pairings,
    require_reference_words,
    summarize,
)
from seqmill.scoring.error_reports import aligned, confusion_table, kaldi_lines, speaker_table
from seqmill.scoring.nist import stm_line
from seqmill.scoring.transcripts import Transcripts, kaldi_line
from seqmill.text.normalization import Normalization
from seqmill.text.scripts import UNSPACED, evident_language

log = logging.getLogger(__name__)


class SpeechSettings(Protocol):
    text: Normalization

    @property
    def score(self) -> Normalization: ...


def score_utterances(
    items: Iterable[Utterance], decoded: Path, settings: SpeechSettings, assets: object, out: Path
) -> dict[str, dict[str, Any]]:
    """The scorer of a family."""
    utterances = list(items)
    for section in (settings.text, settings.score):
        if warning := section.casing_warning([utterance.text or "" for utterance in utterances]):
            log.warning(warning)
    transcripts = Transcripts(
        ids=[utterance.id for utterance in utterances],
        hypotheses=(decoded / "hyp").read_bytes().decode().split("\n")[:-1],
        references=[settings.text.apply(utterance.text or "") for utterance in utterances],
    )
    scores, files = score_transcripts(
        transcripts,
        [utterance.speaker for utterance in utterances],
        lambda text: settings.score.apply(settings.text.apply(text)),
    )
    require_reference_words(scores)
    files["ref.text"] = "".join(map(kaldi_line, transcripts.ids, transcripts.references))
    files["stm"] = "".join(map(stm_line, utterances, transcripts.references))
    for name, text in files.items():
        write_text(out / name, text)
    return scores


def score_transcripts(
    transcripts: Transcripts,
    speakers: Sequence[str],
    normalize: Callable[[str], str],
    align: Aligner = fewest_edits,
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """WER and CER, and the text of each report by its file name.

    The first score ranks. In a language without spaces between words that is CER, and it then
    disregards spaces, which only show how somebody segmented the text.
    """
    hypotheses = list(map(normalize, transcripts.hypotheses))
    references = list(map(normalize, transcripts.references))
    warn_of_other_conventions(hypotheses, references)
    is_unspaced = evident_language(references) in UNSPACED
    words = Errors.of_words(hypotheses, references, align)
    characters = Errors.of_characters(hypotheses, references, "" if is_unspaced else " ")
    alignments = map(aligned, transcripts.ids, pairings(hypotheses, references, align))
    reports = {
        "wer": kaldi_lines(words.counts, transcripts.missing),
        "speakers.tsv": speaker_table(words.counts, speakers),
        "aligned.txt": "\n".join(alignments),
        "confusions.tsv": confusion_table(pairings(hypotheses, references, align)),
    }
    scores = {"wer": summarize(words.counts), "cer": summarize(characters.counts)}
    return dict(reversed(scores.items())) if is_unspaced else scores, reports
