"""What releases up to 0.2.0 could get wrong in normalising and scoring text.

The checks are a little wider than the faults. A score that was right comes out the same again.
"""

import re
import unicodedata
from typing import Any

from seqmill.engine.store.folder import SCORES_FILE, JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    Check,
    first_lines,
    section,
    sections_of,
    texts_read,
)
from seqmill.files.atomic import read_json_object

CHARACTERS_SAMPLED = 10_000
"""Enough to tell a text's script."""

# Runs that are longer than most words: of Chinese or Japanese, and of Thai, Lao, Tibetan, Burmese
# or Khmer.
_EAST_ASIAN_PHRASE = re.compile("[\u3040-\u9fff]{4,}")
_OTHER_PHRASE = re.compile("[\u0e00-\u109f\u1780-\u17ff]{8,}")
# Apostrophes, signs of layout, ligatures, and letters and digits of another shape or width.
_TYPOGRAPHY = re.compile(
    r"[’‘ʼ´\xad\u061c\u0640\u180b-\u180f\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufb00-\ufe0f"
    r"\ufe70-\ufeff\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\uff66-\uffdc]"
)
_INNER_PUNCTUATION = re.compile('[\u055a-\u055c\u055e\u05f3\u05f4]|[א-ת]"[א-ת]|[lL]·[lL]')
_MARKER = re.compile(r"[\[<({][^\[\]<>(){}\n]+[\]>)}]")
_SENTENCE_PUNCTUATION = re.compile("[.,?!:;。，、？！।،؟]")


def _has_phrases(phrase: re.Pattern[str], text: str) -> bool:
    text = text[:CHARACTERS_SAMPLED]
    return not text.isascii() and sum(map(len, phrase.findall(text))) > len(text.split())


def _is_unspaced(text: str) -> bool:
    return _has_phrases(_EAST_ASIAN_PHRASE, text) or _has_phrases(_OTHER_PHRASE, text)


def _of_text_options(options: dict[str, Any], text: str) -> str | None:
    if options.get("strip_punctuation") and _INNER_PUNCTUATION.search(text):
        return "it cut words at the punctuation within them"
    for marker in filter(_MARKER.fullmatch, options.get("drop_words", ())):
        marker, folded = marker.casefold(), text.casefold()
        if folded.count(marker) > folded.split().count(marker):
            return f"it kept `{marker}` where that touches other text"
    return None


def _of_transcripts(folder: JobFolder, spec: JobSpec) -> str | None:
    options = section(sections_of(spec), "text")
    if options.keys() & {"strip_punctuation", "drop_words"}:
        return _of_text_options(options, texts_read(folder, spec))
    return None


def _of_word_times(folder: JobFolder, spec: JobSpec) -> str | None:
    if spec.settings.get("family") not in ("deepspeech2", "huggingface-speech"):
        return None
    if _is_unspaced(" ".join(line.split()[4] for line in first_lines(folder.out / "ctm"))):
        return "it timed a whole phrase as one word, in a script without spaces"
    return None


def _of_scores(folder: JobFolder, spec: JobSpec) -> str | None:
    scores = read_json_object(folder.out / SCORES_FILE)
    decoded = folder.sibling(spec.inputs["decoded"]).out
    outputs = "".join(first_lines(decoded / "hyp")) if decoded.is_dir() else ""
    if "bleu" in scores:
        return _of_bleu(scores["bleu"], sections_of(spec), texts_read(folder, spec), outputs)
    if "wer" in scores:
        if next(iter(scores)) == "cer":
            return "its WER went by spaces, in a script without them"
        text = f"{texts_read(folder, spec)}\n{outputs}"
        return _of_normalizing(sections_of(spec), text) or _of_style(folder)
    if "distinct_1" in scores and _is_unspaced(outputs):
        return "it counted words by spaces, in a script without them"
    if "root_accuracy" in scores and not (decoded / "jsonl").exists():
        classes = first_lines(folder.out / "confusions.tsv")[0].rstrip("\n").split("\t")[2:]
        if set(outputs.splitlines()) - {"", *classes}:
            return "it did not match outputs that spell a class in another way"
    return None


def _of_bleu(bleu: dict[str, Any], sections: dict[str, Any], said: str, heard: str) -> str | None:
    language, by_spaces = section(sections, "score").get("language"), "tok:13a" in bleu["signature"]
    if _has_phrases(_OTHER_PHRASE, said) or _has_phrases(_OTHER_PHRASE, heard):
        return "its BLEU or TER went by spaces, in a script without them"
    if _has_phrases(_EAST_ASIAN_PHRASE, said):
        if by_spaces and language != "en":  # `en` was the documented way to ask for `13a`.
            return "its BLEU went by spaces, in a script without them"
    elif (by_spaces or not bleu["value"]) and all(len(r.split()) < 4 for r in said.split("\n")):
        return "its BLEU needed references of at least four words"
    if not unicodedata.is_normalized("NFC", said + heard):
        return "it took two encodings of one letter for different letters"
    return None


def _of_normalizing(sections: dict[str, Any], text: str) -> str | None:
    first, then = section(sections, "text"), section(sections, "score")
    both = first | then
    if "normalizer" in then and (both.keys() & {"strip_punctuation", "drop_words"}):
        return "its other options could spoil the text for the normaliser"
    if "normalizer" in then and (".." in text or not text.isascii()):
        return "its normaliser could destroy vowel signs, accents and contractions"
    if first.get("strip_punctuation") and "drop_words" in then:
        return "it stripped the brackets of words that it was to drop"
    if "case" in both and not text.isascii() and re.search("[ıİ]", text):
        return "it could pair `I` with `i` in Turkish"
    if not text.isascii() and _TYPOGRAPHY.search(text):
        return "it counted differences of typography as errors"
    return _of_text_options(first, text) or _of_text_options(then, text)


def _of_style(folder: JobFolder) -> str | None:
    """The alignments show both sides as they were compared."""
    lines = first_lines(folder.out / "aligned.txt")
    said, heard = (
        _MARKER.sub("", "".join(line[4:] for line in lines if line.startswith(side)))
        for side in ("REF:", "HYP:")
    )
    new = set(heard) - set(said) - set("'*")  # A gap is shown as `***`.
    if (said.islower() and any(map(str.isupper, new))) or (
        said.isupper() and any(map(str.islower, new))
    ):
        return "it counted the outputs' case against references in one case"
    has_punctuation = any(unicodedata.category(sign).startswith("P") for sign in new)
    if has_punctuation and not _SENTENCE_PUNCTUATION.search(said):
        return "it counted the outputs' punctuation against references without any"
    if any(map(str.isdigit, new)) and not re.search(r"\d", said):
        return "it counted digits against numbers that are spelled out"
    return None


CHECKS: dict[str, Check] = {
    "prepare": _of_transcripts,
    "encode": _of_transcripts,
    "decode": _of_word_times,
    "score": _of_scores,
}
