"""What a recogniser got wrong, for people to read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from rich.cells import cell_len

from seqmill.files.tsv import tsv
from seqmill.scoring.error_rates import COUNTS, Pairing, error_rate

CONFUSIONS_SHOWN = 100
GAP = "***"


def kaldi_lines(counts: np.ndarray, missing: int = 0) -> str:
    """As Kaldi's compute-wer prints them. `missing` counts references without a hypothesis."""
    total = counts.sum(axis=0)
    words, substituted, deleted, inserted = total
    wrong, utterances = np.count_nonzero(counts[:, 1:].sum(axis=1)), len(counts)
    return (
        f"%WER {error_rate(total):.2f} [ {total[1:].sum()} / {words}, {inserted} ins, "
        f"{deleted} del, {substituted} sub ]{' [PARTIAL]' if missing else ''}\n"
        f"%SER {100 * wrong / utterances:.2f} [ {wrong} / {utterances} ]\n"
        f"Scored {utterances} sentences, {missing} not present in hyp.\n"
    )


def speaker_table(counts: np.ndarray, speakers: Sequence[str]) -> str:
    rows = defaultdict(list)
    for speaker, row in zip(speakers, counts, strict=True):
        rows[speaker or "unknown"].append(row)
    table: list[Iterable[object]] = [("speaker", "utterances", "words", *COUNTS[1:], "wer")]
    for speaker in sorted(rows):
        total = np.sum(rows[speaker], axis=0)
        table.append((speaker, len(rows[speaker]), *total, f"{error_rate(total):.2f}"))
    return tsv(table)


def aligned(name: str, pairing: Pairing) -> str:
    """The reference above the hypothesis, and below them a letter for each edit."""
    columns = [("REF:", "HYP:", "    ")]
    for said, heard in pairing:
        edit = "" if said == heard else "I" if said is None else "D" if heard is None else "S"
        upper, lower = said or GAP, heard or GAP
        widths = _width(upper), _width(lower)
        width = max(*widths, len(edit))
        upper, lower = upper + " " * (width - widths[0]), lower + " " * (width - widths[1])
        columns.append((upper, lower, edit.ljust(width)))
    lines = map(" ".join, zip(*columns, strict=True))
    return "".join(f"{line.rstrip()}\n" for line in (name, *lines) if line.strip())


def _width(word: str) -> int:
    return len(word) if word.isascii() else cell_len(word)


def confusion_table(pairings: Iterable[Pairing]) -> str:
    confusions = Counter(pair for pairing in pairings for pair in pairing if pair[0] != pair[1])
    commonest = confusions.most_common(CONFUSIONS_SHOWN)
    rows = [(count, said or GAP, heard or GAP) for (said, heard), count in commonest]
    return tsv([("count", "reference", "hypothesis"), *rows])
