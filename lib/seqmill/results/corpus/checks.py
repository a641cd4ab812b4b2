"""Signs that a corpus was misread or has problems. Most checks use a sample of each split."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from seqmill.data.corpora.overlap import measure_overlap
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.results.corpus.statistics import Statistics
from seqmill.wording import counted

CHARACTERS_SHOWN = 30
MOST_OVERLAP = 0.05
FASTEST_SPEECH = 40
"""In characters per second. Normal speech has about 15."""

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*")
_FILE_NAME = re.compile(r"\S+\.(wav|flac|mp3|ogg|jpg|png|txt)|https?://\S+", re.IGNORECASE)
_MARKUP = re.compile(r"<[A-Za-z/][^<>]*>.*>|<[A-Za-z/][^<>]*>|\{\s*\".*\}")
# What the bytes of a character in UTF-8 become when they are read as Windows-1252.
_DOUBLY_ENCODED = re.compile("[ÃÂÐÑ][\x80-\xbf]|â€|\ufffd")

# (a test for one text, the share of texts that must pass it to cause a warning, the warning)
_SIGNS: list[tuple[Callable[[str], object], float, str]] = [
    (lambda text: not text, 0.1, "are empty. Check the file or the column"),
    (_NUMBER.fullmatch, 0.9, "are bare numbers. Check that the column does not hold ids"),
    (_FILE_NAME.fullmatch, 0.5, "are names of files or addresses. Check the column"),
    (_MARKUP.fullmatch, 0.02, "are markup or JSON. Check the `format`, or see `filters`"),
    (_DOUBLY_ENCODED.search, 0.01, "hold signs of a wrong encoding, such as `Ã©` for `é`"),
]


def find_warnings(splits: Mapping[str, Statistics]) -> list[str]:
    found, train = [], splits.get("train")
    for name, split in splits.items():
        warnings = [*split.parsed.summary.get("warnings", ()), *_of_texts(split), *_of_items(split)]
        if train and split is not train:
            warnings += _against_training(split, train)
        found += [f"{name}: {warning}" for warning in warnings]
    return found


def _of_texts(split: Statistics) -> Iterator[str]:
    for side in split.sides:
        texts = split.sampled_texts(side)
        for has_sign, least, message in _SIGNS if texts else ():
            if (share := sum(bool(has_sign(text)) for text in texts) / len(texts)) >= least:
                yield f"{share:.0%} of the texts in `{side}` {message}"
        if len(texts) > 2 and len(set(texts)) == 1 and texts[0]:
            yield f"`{side}` is always `{texts[0][:50]}`. Check the column"


def _of_items(split: Statistics) -> Iterator[str]:
    items = [item for _, item in split.sample]
    if split.misalignment:
        first, shift = split.misalignment
        yield (
            f"source and target look misaligned near item {first + 1:,}: by their lengths, each "
            f"source fits the target {counted(abs(shift), 'line')} "
            f"{'below' if shift > 0 else 'above'} it"
        )
    if isinstance(items[0], Pair):
        if (copies := sum(pair.source == pair.target for pair in items) / len(items)) > 0.5:
            yield f"{copies:.0%} of the pairs have the same text on both sides. Check the files"
        yield from _swapped_parts(split)
    if isinstance(items[0], Utterance):
        if fast := [u for u in items if len(u.text or "") > FASTEST_SPEECH * (u.duration_s + 0.1)]:
            yield (
                f"{len(fast):,} of {counted(len(items), 'sampled utterance')} "
                f"{'is' if len(fast) == 1 else 'are'} too short for the transcript, such as "
                f"`{fast[0].id}` with {len(fast[0].text):,} characters in {fast[0].duration_s:.2f} "
                "s"
            )
        if len(split.tallies["sample_rates"]) > 1:
            lowest = min(split.tallies["sample_rates"])
            yield f"sample rates differ, and some audio has nothing above {lowest // 2:,} Hz"
    if (hidden := split.tallies["labels"]["-1"]) and _looks_hidden(split.tallies["labels"]):
        yield (
            f"{counted(hidden, 'item has', 'items have')} the label -1, by which GLUE and Hugging "
            "Face mark a hidden label. For a split without labels, set `label_column: null`"
        )


def _looks_hidden(labels: Counter[str]) -> bool:
    """Whether -1 looks like a hidden label. On a scale such as -1, 0, 1 it is a common class."""
    return len(labels) == 1 or labels["-1"] < 0.05 * labels.total()


def _against_training(split: Statistics, train: Statistics) -> Iterator[str]:
    for name in split.sides.keys() & train.sides.keys():
        if unseen := "".join(sorted(split.sides[name].alphabet - train.sides[name].alphabet)):
            yield (
                f"`{name}` has {counted(len(unseen), 'character')} that train lacks: "
                f"{shown(unseen)}"
            )
    if unknown := sorted(split.tallies["labels"].keys() - train.tallies["labels"].keys()):
        yield f"it has {counted(len(unknown), 'label')} that train lacks: {', '.join(unknown[:10])}"
    ours, theirs = ([item for _, item in each.sample] for each in (split, train))
    if isinstance(ours[0], Pair) and _are_swapped(ours, theirs):
        yield "its sides look swapped: its sources resemble the targets of train"
    shared = measure_overlap(split.parsed, [train.parsed])["count"]
    if shared > MOST_OVERLAP * len(split.parsed):
        what = "recordings" if isinstance(ours[0], Utterance) else "items"
        yield f"{shared / len(split.parsed):.0%} of its {what} also occur in train"


def shown(characters: str, most: int = CHARACTERS_SHOWN) -> str:
    """The characters with spaces between them. Invisible ones are shown as U+XXXX."""
    names = (c if c.isprintable() and c != " " else f"U+{ord(c):04X}" for c in characters[:most])
    return " ".join(names) + " ..." * (len(characters) > most)


def _swapped_parts(split: Statistics) -> Iterator[str]:
    ends = accumulate((part["items"] for part in split.parsed.summary["parts"]), initial=0)
    first, *others = (
        [pair for number, pair in split.sample if start <= number < end]
        for start, end in pairwise(ends)
    )
    for number, pairs in enumerate(others, 2):
        if _are_swapped(pairs, first):
            yield f"part {number} looks swapped: its sources resemble the targets of part 1"


def _are_swapped(pairs: Sequence[Pair], others: Sequence[Pair]) -> bool:
    source, target = _character_bigrams(pairs)
    other_source, other_target = _character_bigrams(others)
    straight = _cosine(source, other_source) + _cosine(target, other_target)
    crossed = _cosine(source, other_target) + _cosine(target, other_source)
    return crossed > straight + 0.1


def _character_bigrams(pairs: Sequence[Pair]) -> list[Counter[tuple[str, str]]]:
    """The character bigram counts of each side. Their frequencies tell languages apart."""
    sides = (" ".join(p.source for p in pairs), " ".join(p.target or "" for p in pairs))
    return [Counter(pairwise(text.lower())) for text in sides]


def _cosine(one: Counter[tuple[str, str]], other: Counter[tuple[str, str]]) -> float:
    product = sum(count * other[key] for key, count in one.items())
    return product / max(1.0, math.hypot(*one.values()) * math.hypot(*other.values()))
