"""Scoring recognised speech, of any family or of another system."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from seqmill.corpora.speech.utterance import Utterance
from seqmill.files.atomic import write_text
from seqmill.scoring.error_rates import Errors, summarize
from seqmill.scoring.error_reports import aligned, confusion_table, kaldi_lines, speaker_table
from seqmill.scoring.nist import stm_line
from seqmill.scoring.transcripts import Transcripts
from seqmill.text.normalization import Normalization


class SpeechSettings(Protocol):
    text: Normalization
    score: Normalization


def score_utterances(
    items: Iterable[Utterance], decoded: Path, settings: SpeechSettings, assets: object, out: Path
) -> dict[str, dict[str, Any]]:
    """The scorer of a family."""
    utterances = list(items)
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
    files["stm"] = "".join(map(stm_line, utterances, transcripts.references))
    for name, text in files.items():
        write_text(out / name, text)
    return scores


def score_transcripts(
    transcripts: Transcripts, speakers: Sequence[str], normalize: Callable[[str], str]
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """WER and CER, and the text of each report by its file name."""
    sides = (
        list(map(normalize, transcripts.hypotheses)),
        list(map(normalize, transcripts.references)),
    )
    words, characters = Errors.of_words(*sides), Errors.of_characters(*sides)
    pairings = list(words.pairings())
    reports = {
        "wer": kaldi_lines(words.counts, transcripts.missing),
        "speakers.tsv": speaker_table(words.counts, speakers),
        "aligned.txt": "\n".join(map(aligned, transcripts.ids, pairings)),
        "confusions.tsv": confusion_table(pairings),
    }
    return {"wer": summarize(words.counts), "cer": summarize(characters.counts)}, reports
