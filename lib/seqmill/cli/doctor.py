"""`seqmill doctor`."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from seqmill.cli.config import ConfigOption, OverridesOption, project_of
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.resources import Site, grant
from seqmill.engine.runner import slurm
from seqmill.engine.runner.health import Finding, check_machine, finding
from seqmill.engine.store.folder import results_folder
from seqmill.engine.store.locks import locked
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.files.tsv import printable
from seqmill.results.mlflow.database import MLFLOW_ENVIRONMENT, damage_of_database
from seqmill.wording import counted

PAUSE_S, FILE_LATENCY_S = 2, 20


def doctor(
    cluster: Annotated[
        bool,
        typer.Option("--cluster", help="Also check from a job in each of the config's partitions."),
    ] = False,
    wait: Annotated[int, typer.Option(min=1, help="Seconds to wait for those jobs.")] = 600,
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    results = results_folder()
    plans: list[Plan] = []

    def check_config() -> str:
        plans.append(project_of(configfile, config).plan())
        return f"it has {counted(len(plans[0].graph.jobs), 'job')}"

    print("This machine:")
    is_good = _show([*check_machine(results, needs_gpu=False), finding("config", check_config)])
    for plan in plans:
        is_good &= _show([finding("tracking", partial(_check_tracking, plan))])
        if cluster:
            slurm.check_installed()
            for partition, findings in _check_partitions(plan, wait):
                print(f"The partition {partition}:" if partition else "The default partition:")
                is_good &= _show(findings)
    if not is_good:
        raise typer.Exit(1)


def _show(findings: list[Finding]) -> bool:
    for subject, is_good, detail in findings:
        print(printable(f"  {'ok' if is_good else 'FAILED':<7}{subject:<11}{detail}"), flush=True)
    return all(is_good for _, is_good, _ in findings)


def _check_tracking(plan: Plan) -> str:
    tracking = plan.config.tracking
    if not tracking.enabled:
        return "it is switched off"
    if tracking.uri is None:
        if fault := damage_of_database(plan.results):
            raise UserError(fault)
        return f"runs go to {plan.results / 'mlflow.db'}"
    os.environ.update({**MLFLOW_ENVIRONMENT, **os.environ})
    from mlflow import MlflowClient

    shown = tracking.uri.rpartition("@")[2]  # Without a password.
    try:
        MlflowClient(tracking.uri).search_experiments(max_results=1)
    except Exception as error:  # Each of MLflow's back ends has its own errors.
        raise UserError(f"{shown} does not answer ({type(error).__name__})") from None
    return f"{shown} answers"


def _placements(plan: Plan) -> dict[str | None, dict[str, Any]]:
    """For each partition, the resources of one of its jobs: one with a GPU, if there is any."""
    site = Site(is_cluster=True, cores=1, gpus=0, trainings=1, grace_s=0)
    grants = [grant(job.step, request, site) for job, request in plan.requests().items()]
    submitted = [each for each in grants if each["on_cluster"]]
    return {each["partition"]: each for each in sorted(submitted, key=lambda each: each["gpus"])}


def _check_partitions(plan: Plan, wait_s: int) -> Iterator[tuple[str | None, list[Finding]]]:
    results, deadline = plan.results.absolute(), time.monotonic() + wait_s
    results.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=results, prefix=".doctor-") as trial, locked(Path(trial, "lock")):
        name, jobs = slurm.job_name(Path(trial).name), {}
        try:
            for number, (partition, granted) in enumerate(_placements(plan).items()):
                report = Path(trial, f"{number}.json")
                try:
                    cluster = slurm.cluster_in(granted["sbatch"])
                    jobs[partition] = _submit(granted, name, results, report), cluster, report
                except UserError as error:
                    yield partition, [Finding("job", False, str(error))]
            for partition, job in jobs.items():
                yield partition, _await_report(*job, deadline)
        finally:
            slurm.cancel(name, [cluster for _, cluster, _ in jobs.values()])


def _submit(granted: dict[str, Any], name: str, results: Path, report: Path) -> str:
    from seqmill.snakemake.rules import snakemake_resources

    asked = snakemake_resources(
        granted | {"gpus": min(granted["gpus"], 1), "nodes": 1, "grace_s": 1}
    )
    values = {key: granted[key] for key in ("partition", "account", "qos", "constraint")}
    values |= {"gres": asked["gres"], "mem": asked["mem_mb"] and 2048, "time": 5, "job-name": name}
    flags = [f"--{key}={value}" for key, value in values.items() if value]
    needs = "gpu" if granted["device"] == "cuda" else "cpu"
    program = [sys.executable, "-P", "-m", "seqmill.engine.runner.health"]
    check = [*program, results, report.with_name("lock"), report, needs]
    command = ["sbatch", "--parsable", "--export=ALL", f"--output={report}.log", *flags]
    answer = slurm.ask(*command, *granted["sbatch"], f"--wrap={shlex.join(map(str, check))}")
    return answer.strip().partition(";")[0]


def _await_report(job_id: str, cluster: str, report: Path, deadline: float) -> list[Finding]:
    left_queue_at = None
    while not (found := read_json(report)):
        entry = next((e for e in slurm.jobs_of(os.getuid(), cluster) if e.id == job_id), None)
        if entry and (slurm.setting_to_change(entry) or time.monotonic() > deadline):
            return [Finding("job", False, f"no answer: {entry.waiting}")]
        if not entry:
            left_queue_at = left_queue_at or time.monotonic()
            if time.monotonic() - left_queue_at > FILE_LATENCY_S:
                log = Path(f"{report}.log")
                said = log.read_text("utf-8", "replace").strip()[-300:] if log.exists() else ""
                silence = f"it wrote nothing. Can the node see {report.parents[1]}?"
                return [Finding("job", False, said or silence)]
        time.sleep(PAUSE_S)
    return [Finding(*each) for each in found]
