"""Scoring recognised speech, of any family or of another system."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.scripts import UNSPACED, evident_language
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.files.atomic import write_text
from seqmill.scoring.conventions import check_numbers, normalized
from seqmill.scoring.decoded import read_outputs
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


def score_utterances(
    items: Iterable[Utterance], decoded: Path, settings: object, assets: object, out: Path
) -> dict[str, dict[str, Any]]:
    utterances = list(items)
    texts = _compared(utterances, read_outputs(decoded), settings)
    score, normalization = _sections(settings)
    check_numbers(texts, score)
    scores, files = score_transcripts(texts, [utterance.speaker for utterance in utterances])
    require_reference_words(scores)
    references = [normalization.apply(utterance.text or "") for utterance in utterances]
    files["ref.text"] = "".join(map(kaldi_line, texts.ids, references))
    files["stm"] = "".join(map(stm_line, utterances, references))
    for name, text in files.items():
        write_text(out / name, text)
    return scores


def error_rates(outputs: list[str], items: list[Utterance], settings: object) -> dict[str, float]:
    """The values alone, for a model in training, which may yet learn the references' style."""
    scores, _ = score_transcripts(_compared(items, outputs, settings), [""] * len(items))
    require_reference_words(scores)
    return {name: score["value"] for name, score in scores.items()}


def _compared(items: list[Utterance], outputs: list[str], settings: object) -> Transcripts:
    references = [utterance.text or "" for utterance in items]
    written = Transcripts([each.id for each in items], hypotheses=outputs, references=references)
    return normalized(written, *_sections(settings))


def _sections(settings: object) -> tuple[ScoreNormalization, Normalization]:
    """A family of the user's own may have neither."""
    score = getattr(settings, "score", ScoreNormalization())
    return score, getattr(settings, "text", Normalization())


def score_transcripts(
    transcripts: Transcripts, speakers: Sequence[str], align: Aligner = fewest_edits
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """WER and CER of normalised transcripts, and the text of each report by its file name.

    The first score ranks. In a language without spaces between words that is CER, and it then
    disregards spaces, which only show how somebody segmented the text.
    """
    hypotheses, references = transcripts.sides
    is_unspaced = evident_language(references) in UNSPACED
    paired = list(pairings(hypotheses, references, align))
    words = Errors.of_pairings(paired)
    characters = Errors.of_characters(hypotheses, references, "" if is_unspaced else " ")
    reports = {
        "wer": kaldi_lines(words.counts, transcripts.missing),
        "speakers.tsv": speaker_table(words.counts, speakers),
        "aligned.txt": "\n".join(map(aligned, transcripts.ids, paired)),
        "confusions.tsv": confusion_table(paired),
    }
    scores = {"wer": summarize(words.counts), "cer": summarize(characters.counts)}
    return dict(reversed(scores.items())) if is_unspaced else scores, reports
