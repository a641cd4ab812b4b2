"""Distinct-n (Li et al., 2016): how little a set of replies repeats itself."""

from collections.abc import Iterable

from seqmill.data.text.scripts import UNSPACED, evident_language, split_unspaced


def distinct_n(replies: Iterable[str], n: int) -> float:
    """The different n-grams of words, in percent of all n-grams. Case is ignored, and no n-gram
    spans two replies. It falls as replies are added, so compare sets of one size only. In a script
    without spaces, each letter is a word."""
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
