"""A corpus's parsed splits: from the store, or else by running their jobs in this process."""

import os
import secrets
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from seqmill.data.corpora.splits import ParsedSplit
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.jobs.graph import Graph
from seqmill.engine.plan.jobs.local_files import LocalFiles
from seqmill.engine.plan.plan import CheckedConfig, Plan
from seqmill.engine.plan.resources import Site, grant
from seqmill.engine.plan.schedule import awaited_by, must_run
from seqmill.engine.runner.execution import carry_out
from seqmill.engine.runner.logs import job_log
from seqmill.engine.store.folder import INVOCATION_VARIABLE, JobFolder, invocation_lock
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.locks import delete_lock, locked
from seqmill.engine.store.old_formats.format_1 import upgrade_store
from seqmill.engine.store.sharing import is_read_only, writing_to
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object
from seqmill.own_code import is_seqmills

# Any other job may need a GPU, the cluster or an environment of its own, which snakemake provides.
STEPS_RUN_HERE = ("download", "digest", "parse", "prepare")
THIS_PROCESS = Site(is_cluster=False, cores=1, gpus=0, trainings=1, grace_s=0)


def parsed_splits(
    config: CheckedConfig, corpus: Corpus, names: Sequence[str], results: Path
) -> dict[str, ParsedSplit[Any]]:
    while True:
        graph = _new_graph(config, results)
        jobs = {name: graph.parsed_split(corpus, name) for name in names}
        store = Freshness(results)
        # The hashes of a large speech corpus are known only after its `digest` job has run.
        awaited = [each for each in awaited_by(jobs.values()) if isinstance(each, Job)]
        if not (first := must_run(awaited, (), store)):
            break
        _run(first, graph, results)
    if missing := must_run(list(jobs.values()), (), store):
        _run(missing, graph, results)
    outs = {name: store.folder(job.address).out for name, job in jobs.items()}
    return {name: ParsedSplit(out, corpus.item) for name, out in outs.items()}


def _new_graph(config: CheckedConfig, results: Path) -> Graph:
    """The experiments are planned only if the corpus reads their output."""
    plan = cache(lambda: Plan(config, results))
    return Graph(
        LocalFiles(results, lambda path: None), lambda file: plan().graph.find_output(file)
    )


def _run(jobs: list[Job], graph: Graph, results: Path) -> None:
    if others := [job for job in jobs if job.step not in STEPS_RUN_HERE]:
        raise UserError(
            f"this corpus needs the result of `{others[-1].label}`, which is not done. Run that "
            "with snakemake first."
        )
    if is_read_only(results):
        raise UserError(
            f"`{jobs[0].label}` is not done, and cannot run because {results} is read-only"
        )
    invocation = secrets.token_hex(6)
    lock = invocation_lock(results, invocation)
    with writing_to(results), locked(lock), ExitStack() as cleanup:
        cleanup.callback(delete_lock, lock)
        upgrade_store(results)
        graph.remember()
        # Write all specs before any job runs, so that one pass over a corpus serves all its splits.
        specs = {}
        for job in jobs:
            folder = JobFolder.at(results.absolute(), job.address)
            specs[folder] = JobSpec.of(job, grant(job.step, {}, THIS_PROCESS))
            folder.place(specs[folder], invocation)
            cleanup.callback(folder.spec_path(invocation).unlink, missing_ok=True)
        for folder, spec in specs.items():
            if not all(map(is_seqmills, spec.modules)):
                _run_in_new_process(folder, spec, invocation)
                continue
            with job_log(folder.log, spec.label, sys.stderr):
                try:
                    carry_out(folder, spec)
                except UserError as error:
                    raise UserError(f"`{spec.label}` failed: {error}") from None


def _run_in_new_process(folder: JobFolder, spec: JobSpec, invocation: str) -> None:
    """Planning has imported the user's format here, so the job would not see what that opens."""
    command = [sys.executable, "-P", "-m", "seqmill.engine.runner", str(folder.done), "1"]
    environment = os.environ | {INVOCATION_VARIABLE: invocation}
    if subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode:
        cause = read_json_object(folder.failure).get("cause", f"see {folder.log}")
        raise UserError(f"`{spec.label}` failed: {cause}")
