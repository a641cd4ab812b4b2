"""The ARPA format of n-gram models."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.lines import read_lines

START, END, UNKNOWN = "<s>", "</s>", "<unk>"

Ngram = tuple[float, str, float]
"""log10 of its probability, its words, and log10 of its back-off weight."""

# Writers that round may leave a log probability just above 0, which KenLM refuses.
MAX_ROUNDING_ERROR = 1e-3

_SIZE = re.compile(r"ngram\s*\d+\s*=\s*(\d+)")
_FIELD = re.compile(r"[^ \t]+")

_Lines = Iterator[tuple[int, str]]


def write_arpa(sizes: Sequence[int], sections: Iterable[Iterable[Ngram]], path: Path) -> None:
    """`sections` holds the n-grams of each length, and `sizes` their numbers."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {length}={size}\n" for length, size in enumerate(sizes, 1))
        for length, ngrams in enumerate(sections, 1):
            file.write(f"\n\\{length}-grams:\n")
            file.writelines(
                f"{score:.7g}\t{words}\t{backoff:.7g}\n" if backoff else f"{score:.7g}\t{words}\n"
                for score, words, backoff in ngrams
            )
        file.write("\n\\end\\\n")


def read_arpa(
    path: Path, encoding: str | None = None
) -> tuple[list[int], Iterator[Iterator[Ngram]]]:
    """What `write_arpa` takes. Unlike KenLM, this allows a preamble and any white space."""
    numbered = enumerate((line.strip(" \t") for line in read_lines(path, encoding)), 1)
    lines = (pair for pair in numbered if pair[1])
    sizes = []
    if any(line == "\\data\\" for _, line in lines):
        while found := _SIZE.fullmatch(next(lines, (0, ""))[1]):  # This also takes `\1-grams:`.
            sizes.append(int(found[1]))
    if not sizes:
        raise UserError(
            f"{path} is no language model: it has no line `\\data\\` with `ngram 1=...` below it. "
            "Give text to learn from as `language_model.extra_text`."
        )
    return sizes, (_section(path, lines, length, size) for length, size in enumerate(sizes, 1))


def copy_for_kenlm(source: Path, encoding: str | None, target: Path) -> None:
    """The same model in a form that KenLM loads, which needs bigrams and no empty order."""
    sizes, sections = read_arpa(source, encoding)
    while len(sizes) > 1 and not sizes[-1]:
        sizes.pop()

    def without_last_backoffs() -> Iterator[Iterable[Ngram]]:
        yield from islice(sections, len(sizes) - 1)
        yield ((score, words, 0.0) for score, words, _ in next(sections))

    if len(sizes) > 1:
        write_arpa(sizes, without_last_backoffs(), target)
        return
    unigrams = list(next(without_last_backoffs()))
    # A bigram with the probability that backing off would give changes no score.
    bigrams = [(score, f"{START} {END}", 0.0) for score, word, _ in unigrams if word == END]
    write_arpa([len(unigrams), len(bigrams)], [unigrams, bigrams], target)


def _section(path: Path, lines: _Lines, length: int, size: int) -> Iterator[Ngram]:
    for number, line in islice(lines, size):
        score, *rest = _FIELD.findall(line)
        try:
            if len(rest) not in (length, length + 1):
                raise ValueError
            probability, backoff = float(score), float("".join(rest[length:]) or 0)
            if not probability <= MAX_ROUNDING_ERROR:  # Nor is NaN a log probability.
                raise ValueError
            yield min(probability, 0.0), " ".join(rest[:length]), backoff
        except ValueError:
            raise UserError(
                f"{path}, line {number}: found `{line[:80]}` where one of {size:,} {length}-grams "
                "should stand. Mend it, or the counts below `\\data\\`."
            ) from None
    if not next(lines, (0, ""))[1].startswith("\\"):
        raise UserError(
            f"{path} is cut short, or has more than the {size:,} {length}-grams that it announces. "
            "Download or build it again."
        )
