"""CPU time and memory of `seqmill score`, beside the sacrebleu command."""

import json
import random
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from benchmarks.processes import in_own_process, peak_gigabytes
from benchmarks.sentences import random_sentences

LINES, MEAN_WORDS, LONG_LINE_WORDS = 100_000, 18, 5000
OURS = ["seqmill", "score", "hyp", "ref", "--json", "--task"]
THEIRS = ["sacrebleu", "ref", "-i", "hyp", "-w", "6", "-m", "bleu", "chrf", "ter"]


def write_files(folder: Path, references: list[list[str]], error_rate: float) -> None:
    """Hypotheses with wrong words, missing words, and neighbours that change places."""
    draw = random.Random(0)

    def garbled(words: list[str]) -> list[str]:
        found: list[str] = []
        for word in words:
            kind = draw.random() / error_rate
            if kind >= 0.2:
                found.append(word + "n" * (kind < 0.7))
            if 0.7 <= kind < 1:
                found[-2:] = found[:-3:-1]
        return found

    for name, lines in (("ref", references), ("hyp", map(garbled, references))):
        (folder / name).write_text("".join(" ".join(words) + ".\n" for words in lines), "utf-8")


def run(arguments: list[str], folder: Path) -> tuple[list[float], float, float]:
    """The scores, CPU seconds and peak gigabytes of a command."""
    printed = json.loads(subprocess.check_output([sys.executable, "-m", *arguments], cwd=folder))
    scores = (
        [each["score"] for each in printed]
        if isinstance(printed, list)
        else [each["value"] for each in printed.values()]
    )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return scores, usage.ru_utime + usage.ru_stime, peak_gigabytes(resource.RUSAGE_CHILDREN)


def report(name: str, scores: list[float], seconds: float, gigabytes: float) -> None:
    values = " ".join(f"{score:.4f}" for score in scores)
    print(f"  {name}: {seconds:.1f} s, {gigabytes:.2f} GB; scores {values}", flush=True)


def main(lines: int = LINES) -> None:
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder, references = Path(name), random_sentences(lines, MEAN_WORDS)
        write_files(folder, references, 0.3)
        # At the same time, so that the machine's load hits both alike.
        ours, theirs = pool.map(
            lambda arguments: in_own_process(run, arguments, folder),
            ([*OURS, "translation"], THEIRS),
        )
        report(f"{lines:,} lines, sacrebleu", *theirs)
        report(f"{lines:,} lines, seqmill ({ours[1] / theirs[1]:.2f} times as long)", *ours)
        report("their WER and CER", *in_own_process(run, [*OURS, "speech"], folder))

        # With few errors the search for shifts takes many rounds, and with many it ends early.
        for error_rate in (0.3, 0.02, 0.005):
            write_files(folder, [list(chain(*references[:1000]))[:LONG_LINE_WORDS]], error_rate)
            result = in_own_process(run, [*OURS, "translation"], folder)
            report(
                f"one line of {LONG_LINE_WORDS:,} words, {error_rate:.1%} of them wrong", *result
            )
