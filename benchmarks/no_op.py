"""`snakemake all` with nothing to do, and `snakemake -n` with all to do, each beside a bare
Snakefile with as many jobs.

For the first, one variant is really run, and its jobs' folders are copied for the other seeds.
"""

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

FINISHED_SEEDS, NEW_SEEDS = 333, 1000  # With six jobs each.
BARE = """
rule all:
    input: expand("out/{{n}}", n=range({jobs}))

rule job:
    output: "out/{{n}}"
    shell: "touch {{output}}"
"""


def snakemake(folder: Path, *flags: str, expected: str = "") -> None:
    command = [sys.executable, "-m", "snakemake", "--cores", "1", *flags]
    environment = {**os.environ, "SEQMILL_RESULTS": "results"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode or expected not in done.stderr + done.stdout:
        raise RuntimeError(done.stderr)


def new_sweep(folder: Path, seeds: int) -> Plan:
    init(folder)
    config = tiny_config(folder) | {"tracking": {}}
    config["corpora"]["tiny"]["splits"]["test"] = write_pairs(folder, "test", number_pairs(12, 3))
    config["experiments"]["base"]["sweep"] = {"train.seed": list(range(1, seeds + 1))}
    write_json(folder / "config/config.yaml", config)
    with chdir(folder):
        return Plan(config, folder / "results")


def finished_sweep(folder: Path, seeds: int) -> Plan:
    """A project with all its jobs done and tracked."""
    plan = new_sweep(folder, seeds)
    snakemake(folder, "base/train.seed=1")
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
    return plan


def compare(ours: Path, jobs: int, *, is_finished: bool) -> None:
    bare = ours.with_name(f"bare-{ours.name}")
    (bare / "out").mkdir(parents=True)
    (bare / "Snakefile").write_text(BARE.format(jobs=jobs), encoding="utf-8")
    for number in range(jobs * is_finished):
        (bare / "out" / str(number)).touch()
    flags, expected = (["all"], "Nothing to be done") if is_finished else (["-n"], "a dry-run")
    folders = {"seqmill": ours, "bare": bare}
    rivals = {name: partial(snakemake, f, *flags, expected=expected) for name, f in folders.items()}
    seconds = seconds_by_turns(rivals, rounds=2, clock=time.perf_counter)
    print(f"snakemake {flags[0]}, with {jobs:,} {ours.name} jobs")
    for name, taken in seconds.items():
        print(f"  {name:<10}{taken:6.2f} s")
    print(f"seqmill takes {seconds['seqmill'] / seconds['bare']:.2f} times as long.")


def main() -> None:
    with TemporaryDirectory() as scratch:
        finished, new = Path(scratch, "finished"), Path(scratch, "new")
        compare(
            finished, len(finished_sweep(finished, FINISHED_SEEDS).graph.jobs), is_finished=True
        )
        compare(new, len(new_sweep(new, NEW_SEEDS).graph.jobs), is_finished=False)
