"""Encoding in two shards beside one job, under Snakemake. It needs two idle cores."""

import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.scale import phrase_books, write_corpus
from seqmill.cli.init import init
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder
from seqmill.files.atomic import write_json

PAIRS = 3_300_000


def main(pairs: int = PAIRS) -> None:
    with TemporaryDirectory() as scratch, chdir(scratch):
        init(Path())
        books = phrase_books(np.random.default_rng(0))
        sizes = {"train": pairs, "dev": 100}
        splits = {name: write_corpus(Path(name), size, books) for name, size in sizes.items()}
        experiment = {"family": "transformer", "corpus": "generated", "bpe": {"sample": 50_000}}
        config = {
            "corpora": {"generated": {"format": "parallel-text", "splits": splits}},
            "experiments": {"base": experiment},
            "tracking": {"enabled": False},
        }
        encoding = Plan(config, Path("results")).pipelines["base"].job("encoded.train")

        def seconds_for(address: str, shards: int = 1, *flags: str) -> float:
            write_json(
                Path("config/config.yaml"), config | {"resources": {"encode": {"shards": shards}}}
            )
            command = [
                sys.executable,
                "-m",
                "snakemake",
                "--cores=2",
                f"results/store/{address}/done",
            ]
            started = time.monotonic()
            subprocess.run([*command, *flags], check=True, capture_output=True)
            return time.monotonic() - started

        seconds_for(encoding.inputs["asset:bpe"].address)
        seconds = {shards: seconds_for(encoding.address, shards, "-f") for shards in (1, 2)}
        folder = JobFolder.at(Path("results"), encoding.address)
        record, spec = folder.record(), folder.last_spec()
        assert record and spec
        shards_ended = max(folder.sibling(shard).log.stat().st_mtime for shard in spec.shards)
        merging_s = folder.log.stat().st_mtime - shards_ended
    size = sum(file["size"] for file in record.wrote.values())
    for shards, taken in seconds.items():
        print(f"  {shards} job(s) {taken:7.1f} s  {pairs / taken:9,.0f} pairs/s")
    rate = size / merging_s / 1e6
    print(f"The result has {size / pairs:.0f} bytes a pair, and is merged at {rate:.0f} MB/s.")
    print(f"Two shards are {seconds[1] / seconds[2]:.2f} times as fast, with start-up and merging.")
