"""What release 0.1.0 could get wrong."""

import re

from seqmill.engine.store.folder import SCORES_FILE, JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    MOST_ITEMS,
    SOUND_FILE,
    Check,
    first_items,
    first_sounds,
    section,
    sections_of,
    texts_read,
)
from seqmill.files.atomic import read_json_object

HEADER_BYTES = 512

# Chinese, Japanese and Korean, and Thai, Lao, Tibetan, Myanmar and Khmer.
_ASIAN_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")

# The bugs in these formats cannot be detected from the parsed items.
_FAULT_OF_FORMAT = {
    "tsv": "it could misread headers and late quotation marks",
    "labelled-sentences": "it could misread headers and late quotation marks",
    "tmx": "it joined the words on either side of a line break tag",
    "conversations": "it read tool calls as turns of the conversation",
}


def _of_parsing(folder: JobFolder, spec: JobSpec) -> str | None:
    formats = [part["format"] for part in spec.settings["parts"]]
    if faults := [_FAULT_OF_FORMAT[name] for name in formats if name in _FAULT_OF_FORMAT]:
        return faults[0]
    if not (folder.out / SOUND_FILE).exists() or formats in (["librispeech"], ["feature-arrays"]):
        return None
    if len(items := first_items(folder)) == MOST_ITEMS:
        return "it did not check the ids and lengths of utterances"
    if len({item[0] for item in items}) < len(items):
        return "it let utterances share an id"
    sizes = (item[8][2] for item in items)
    if any(map(_may_misstate_length, first_sounds(folder, HEADER_BYTES), sizes)):
        return "it trusted the length in an audio file's header"
    return None


def _may_misstate_length(header: bytes, size: int) -> bool:
    """Whether the header may give a wrong length: in any MP3, and in a WAV file that goes on well
    past the stated end of its samples."""
    if header.startswith(b"RIFF") and (start := header.find(b"data")) >= 0:
        stated = int.from_bytes(header[start + 4 : start + 8], "little")
        return size - (start + 8 + stated) > HEADER_BYTES
    return header.startswith((b"ID3", b"\xff"))


def _of_normalized_text(folder: JobFolder, spec: JobSpec) -> str | None:
    text, score, units = (section(sections_of(spec), key) for key in ("text", "score", "units"))
    if text.get("strip_punctuation") and units.get("lexicon"):
        return "it merged the lexicon's abbreviations with words"
    if "lower" in (text.get("case"), score.get("case")) and "İ" in texts_read(folder, spec):
        return "it lowered `İ` to two characters"
    return None


def _of_scoring(folder: JobFolder, spec: JobSpec) -> str | None:
    scores = read_json_object(folder.out / SCORES_FILE)
    if "root_accuracy" in scores:
        header, *rows = (folder.out / "confusions.tsv").read_text("utf-8").splitlines()
        if {row.split("\t")[1] for row in rows} - set(header.split("\t")[2:]):
            return "it could score a label that the model has no class for as correct"
    if "bleu" in scores or "wer" in scores:
        text = texts_read(folder, spec)
        if not text.strip():
            return "it scored against empty references"
        if len(_ASIAN_SCRIPT.findall(text)) > len(text.split()) / 4:
            return "it split words at spaces, even in languages that are written without them"
    return _of_normalized_text(folder, spec)


CHECKS: dict[str, Check] = {
    "parse": _of_parsing,
    "prepare": _of_normalized_text,
    "encode": _of_normalized_text,
    "score": _of_scoring,
}
