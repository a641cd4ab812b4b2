"""How many items of a split a model has seen in training."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_128_digest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ITEMS, ParsedSplit
from seqmill.files import audio, matrices


def measure_overlap(
    split: ParsedSplit[Any], trained_on: Sequence[ParsedSplit[Any]], is_complete: bool = True
) -> dict[str, Any]:
    """The entry `overlap` of a split's scores. Of `trained_on`, only the keys need be on disk."""
    shared, more = split.overlap(*trained_on), dict[str, Any]()
    if issubclass(split.item, Utterance):
        # Many recordings have the same words, as digits do. Only the same sound is a leak.
        more["transcripts"] = shared
        sharing = [train for train in trained_on if shared and split.overlap(train)]
        with_sound = [train for train in sharing if (train.folder / ITEMS).is_file()]
        is_complete &= len(with_sound) == len(sharing)
        shared = shared and _count_same_sounds(split, with_sound)
    if not is_complete:
        more["is_lower_bound"] = True
    return {"value": 100 * shared / len(split), "count": shared, "items": len(split), **more}


def _count_same_sounds(
    split: ParsedSplit[Utterance], trained_on: Sequence[ParsedSplit[Utterance]]
) -> int:
    """Only utterances that agree in their transcript and duration are decoded."""
    unread: dict[tuple[str, float], list[Utterance]] = defaultdict(list)
    for utterance in split:
        unread[_outline(utterance)].append(utterance)
    outlines, unseen, shared = set(unread), Counter[bytes](), 0
    for train in trained_on:
        for utterance in train:
            if (outline := _outline(utterance)) in outlines:
                unseen.update(map(_digest_of_sound, unread.pop(outline, ())))
                shared += unseen.pop(_digest_of_sound(utterance), 0)
    return shared


def _outline(utterance: Utterance) -> tuple[str, float]:
    return utterance.key(), round(utterance.duration_s, 3)


def _digest_of_sound(utterance: Utterance) -> bytes:
    """Of the samples and not of the file, so that a WAV file equals its copy as FLAC."""
    content = utterance.read()
    if not matrices.is_matrix(content):
        sample_rate, _ = audio.layout_of(content)
        content = audio.read_samples(content, sample_rate).tobytes()
    return xxh3_128_digest(utterance.key().encode() + content)
