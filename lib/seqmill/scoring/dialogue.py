"""Bits per character of held-out conversations beside simpler models', and the replies' variety."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.corpora.dialogue.conversation import Conversation, turns_answered
from seqmill.data.part import Assets
from seqmill.data.text.scripts import UNSPACED, evident_language, split_unspaced
from seqmill.scoring.bootstrap import with_interval
from seqmill.scoring.character_baselines import KNESER_NEY, open_baselines, text_of
from seqmill.scoring.decoded import read_outputs


def score_conversations(
    items: Iterable[Conversation], decoded: Path, settings: object, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    bits = np.loadtxt(decoded / "bits", ndmin=1)
    characters = np.array([len(conversation.transcript()) for conversation in items])
    # A model folder that is scored on test sets alone has no training text for baselines.
    simple_models = open_baselines(assets["baselines"]) if "baselines" in assets else {}
    baselines = {
        name: np.concatenate(list(map(model.bits, _batches_of_texts(items))))
        for name, model in simple_models.items()
    }
    total = int(characters.sum())
    beside = {name: float(theirs.sum() / total) for name, theirs in baselines.items()}
    own = _per_character(bits, characters) | {"characters": total, "baselines": beside}
    scores = {"bits_per_char": own}
    if baselines:
        # Paired: hard conversations are hard for both, so this interval is much the narrower.
        scores["bits_saved"] = _per_character(baselines[KNESER_NEY] - bits, characters)
    for n in (1, 2):
        scores[f"distinct_{n}"] = {
            "value": distinct_n(read_outputs(decoded), n),
            "baselines": {"people": distinct_n(_real_replies(items), n)},
        }
    return scores


def distinct_n(replies: Iterable[str], n: int) -> float:
    """Distinct-n (Li et al., 2016): the different n-grams of words, in percent of all n-grams. Case
    is ignored, and no n-gram spans two replies. It falls as replies are added, so compare sets of
    one size only. In a script without spaces, each letter is a word."""
    replies = list(replies)
    split = split_unspaced if evident_language(replies) in UNSPACED else str.split
    different: set[int] = set()
    total = 0
    for reply in replies:
        words = split(reply.casefold())
        ngrams = [hash(tuple(words[start : start + n])) for start in range(len(words) - n + 1)]
        different.update(ngrams)
        total += len(ngrams)
    return 100 * len(different) / max(1, total)


def _per_character(bits: np.ndarray, characters: np.ndarray) -> dict[str, Any]:
    """All bits over all characters. Both are [texts], and the interval resamples whole texts."""
    return with_interval(np.column_stack([bits, characters]), lambda total: total[0] / total[1])


def _batches_of_texts(items: Iterable[Conversation]) -> Iterator[list[str]]:
    texts = map(text_of, items)
    return iter(lambda: list(islice(texts, Conversation.per_batch)), [])


def _real_replies(items: Iterable[Conversation]) -> Iterator[str]:
    """The turns in whose place the model replied."""
    return (item.turns[turns_answered(len(item.turns))] for item in items if len(item.turns) > 1)
