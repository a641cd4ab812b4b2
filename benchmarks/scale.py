"""Time and memory of parsing, encoding and the start of training, on 3.3 and 33 million pairs.

It needs 30 GB in the temporary folder (set TMPDIR).
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.resources import Site, grant
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job, JobSpec, with_ancestors
from seqmill.training.metrics import METRICS_FILE

SIZES = (3_300_000, 33_000_000)
WORDS, PHRASES, PHRASES_PER_SENTENCE = 2_000_000, 500_000, 3
PAIRS_PER_WRITE = 100_000
LETTERS = np.frombuffer(b"eeeeetttaaaoooiiinnnsssrrhhlldducmfpgwybvkxjqz", "S1")
ORDERS = {
    "bucketed": {},
    "laplace": {"order": "laplace:.1000", "partition_epoch": 100, "max_length": 60},
}


def phrase_books(random: np.random.Generator) -> list[np.ndarray]:
    """For each side, phrases of about 8 words, whose frequencies follow Zipf's law."""
    ranks = np.arange(1, WORDS + 1)
    lengths = 1 + random.negative_binomial(2, 2 / 9, PHRASES)
    books = []
    for _ in ("source", "target"):
        spellings = random.choice(LETTERS, (WORDS, 14)).view("S14")[:, 0].tolist()
        sizes = (1.5 + 0.6 * np.log(ranks) + random.integers(0, 3, WORDS)).astype(int).tolist()
        words = np.array([word[:size] for word, size in zip(spellings, sizes, strict=True)], object)
        weights = ranks**-1.05
        drawn = words[random.choice(WORDS, lengths.sum(), p=weights / weights.sum())]
        phrases = [b" ".join(phrase) for phrase in np.split(drawn, lengths.cumsum()[:-1])]
        books.append(np.array(phrases, object))
    return books


def write_corpus(stem: Path, pairs: int, books: list[np.ndarray]) -> dict[str, str]:
    paths = {side: f"{stem}.{side}" for side in ("source", "target")}
    for path, book in zip(paths.values(), books, strict=True):
        random = np.random.default_rng(pairs)  # The same phrase numbers on both sides.
        with Path(path).open("wb") as file:
            for start in range(0, pairs, PAIRS_PER_WRITE):
                shape = (min(PAIRS_PER_WRITE, pairs - start), PHRASES_PER_SENTENCE)
                sentences = book[random.integers(PHRASES, size=shape)].tolist()
                file.write(b"\n".join(map(b" ".join, sentences)) + b"\n")
    return paths


def measure(job: Job, results: Path, until: Callable[[Path], bool]) -> tuple[float, float]:
    """The CPU seconds and the peak of private memory in GB of a job's process, up to `until`."""
    folder = JobFolder.at(results, job.address)
    site = Site(False, cores=1, gpus=0, trainings=1, grace_s=0)
    folder.place(JobSpec.of(job, grant(job.step, {}, site)), "benchmark")
    seconds, peak = 0.0, 0
    command = [sys.executable, "-m", "seqmill.engine.runner", str(folder.done), "1"]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None and not until(folder.work):
        with suppress(psutil.NoSuchProcess):
            memory, seconds = process.memory_info(), sum(process.cpu_times()[:4])
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.05)
    if process.poll():
        sys.exit(folder.log.read_text(encoding="utf-8"))
    with suppress(psutil.NoSuchProcess):
        process.kill()
    process.wait()
    return seconds, peak / 1e9


def run_size(folder: Path, pairs: int, books: list[np.ndarray]) -> dict[str, float]:
    corpus = {
        "format": "parallel-text",
        "filters": {"drop_duplicates": "pair", "max_length": 100, "max_ratio": 3},
        "splits": {
            name: write_corpus(folder / name, count, books)
            for name, count in (("train", pairs), ("dev", 2000))
        },
    }
    base = {
        "family": "transformer",
        "corpus": "generated",
        "bpe": {"size": 32000, "sample": 100_000},
        "model": {"layers": 4, "width": 128, "heads": 4, "feed_forward": 256},
    }
    experiments = {name: {**base, "train": train} for name, train in ORDERS.items()}
    plan = Plan({"corpora": {"generated": corpus}, "experiments": experiments}, folder / "results")
    plan.local_files.digests.save()

    times = {}
    for job in with_ancestors(pipeline.weights for pipeline in plan.pipelines.values()):
        seconds, peak = measure(job, plan.results, lambda work: (work / METRICS_FILE).exists())
        if not job.label.endswith(".dev"):
            times[job.label] = seconds
            what = job.label + ", first step" * (job.step == "train")
            print(f"  {pairs:>10,} pairs  {what:28} {seconds:7.1f} s  {peak:5.2f} GB", flush=True)
    return times


def main() -> None:
    books = phrase_books(np.random.default_rng(0))
    times = []
    for pairs in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            if shutil.disk_usage(folder).free < 900 * pairs:
                sys.exit(f"{folder} has too little room for {pairs:,} pairs. Set TMPDIR.")
            times.append(run_size(Path(folder), pairs, books))
    for label in ("parse generated.train", "encode generated.train"):
        ratio = times[1][label] / times[0][label]
        print(f"  {label}: {SIZES[1] // SIZES[0]} times the pairs take {ratio:.1f} times as long")
