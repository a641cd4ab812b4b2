"""`snakemake all` with nothing to do, beside a bare Snakefile with as many jobs.

One variant is really run, and its jobs' folders are copied for the other seeds of a sweep.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import seconds_by_turns
from seqmill.cli.init import init
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.record import write_record
from seqmill.files.atomic import write_json
from seqmill.results.mlflow.runs import announce_run, tracked_variants
from tests.tiny import number_pairs, tiny_config, write_pairs

SEEDS = 333  # With six jobs each.
BARE = """
rule all:
    input: expand("out/{{n}}", n=range({jobs}))

rule job:
    output: "out/{{n}}"
    shell: "touch {{output}}"
"""


def snakemake(folder: Path, *expected: str) -> None:
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "all"]
    environment = {**os.environ, "SEQMILL_RESULTS": "results"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode or not all(text in done.stderr + done.stdout for text in expected):
        raise RuntimeError(done.stderr)


def finished_sweep(folder: Path) -> int:
    """A project with all its jobs done and tracked. Returns their number."""
    init(folder)
    config = tiny_config(folder) | {"tracking": {}}
    config["corpora"]["tiny"]["splits"]["test"] = write_pairs(folder, "test", number_pairs(12, 3))
    write_json(folder / "config/config.yaml", config)
    snakemake(folder)
    config["experiments"]["base"]["sweep"] = {"train.seed": list(range(1, SEEDS + 1))}
    (folder / "config/config.yaml").write_text(json.dumps(config), encoding="utf-8")

    with chdir(folder):
        plan = Plan(config, folder / "results")
    first, *others = plan.pipelines.values()
    for pipeline in others:
        store = Freshness(plan.results)
        for real, job in zip(first.results, pipeline.results, strict=True):
            copy = JobFolder.at(plan.results, job.address)
            shutil.copytree(store.folder(real.address).path, copy.path, copy_function=shutil.copy)
            read = {j.address: store.record(j.address).digest for j in job.inputs.values()}
            record = replace(store.record(real.address), read=read)
            write_record(copy.path, record)
    for pipeline in plan.pipelines.values():
        announce_run(pipeline, plan, [job.address for job in pipeline.results], has_work=False)
    for variant in tracked_variants(plan.results):
        variant.mark_synced()
    return len(plan.graph.jobs)


def main() -> None:
    with TemporaryDirectory() as scratch:
        ours, bare = Path(scratch, "seqmill"), Path(scratch, "bare")
        jobs = finished_sweep(ours)
        (bare / "out").mkdir(parents=True)
        (bare / "Snakefile").write_text(BARE.format(jobs=jobs), encoding="utf-8")
        for number in range(jobs):
            (bare / "out" / str(number)).touch()
        rivals = {f.name: partial(snakemake, f, "Nothing to be done") for f in (ours, bare)}
        seconds = seconds_by_turns(rivals, rounds=5, clock=time.perf_counter)
    for name, taken in seconds.items():
        print(f"  {name:<10}{taken:6.2f} s for {jobs:,} jobs")
    print(f"seqmill takes {seconds['seqmill'] / seconds['bare']:.2f} times as long.")
