"""What the rules ask of a session."""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from seqmill.engine.runner.gpus import slots_of
from seqmill.engine.store.folder import INVOCATION_VARIABLE, JobFolder, results_folder
from seqmill.engine.store.job import JobSpec, hash_of
from seqmill.files.atomic import link

PYTHON = f"exec {shlex.quote(sys.executable)} -P"
OWN_STEPS_VARIABLE = "SEQMILL_OWN_STEPS"


def literal(text: object) -> str:
    """Text that Snakemake must not search for {wildcards}."""
    return str(text).replace("{", "{{").replace("}", "}}")


def _without_braces(folder: Path) -> Path:
    """The folder, or a link to it: Snakemake has no way to escape a brace in an input's path."""
    if not {"{", "}"} & set(str(folder)):
        return folder
    alias = Path(".snakemake") / f"results-{hash_of(str(folder.absolute()))}"
    link(alias, folder.absolute())
    return alias


class OwnStepRule(NamedTuple):
    """What the rule of one of the user's steps needs before anything is planned."""

    name: str
    conda: str | None
    is_local: bool


class RuleSupport:
    """The answers for a Snakemake that another one starts, as for a user's own rule on the cluster.
    They come from a job's spec alone, so that no edit to the config reaches a queued job. In the
    main process, `Session` answers from the plan instead.

    Methods with a `wildcards` argument are called by Snakemake, once per job.
    """

    run = literal(PYTHON) + " -m seqmill.engine.runner {output:q} {threads}"
    # Snakemake clears PYTHONPATH for a conda environment, but the runner is not part of that.
    run_beside_conda = 'export PYTHONPATH="$SEQMILL_PYTHONPATH"; ' + run
    wait = literal(PYTHON) + " -m seqmill.snakemake.join {output:q}"
    sync = literal(PYTHON) + " -m seqmill.results.mlflow.sync"
    link_marker = ".snakemake/seqmill/link-{hash}"
    plan_marker = ".snakemake/seqmill/plan-{hash}"

    def __init__(self) -> None:
        self.results = _without_braces(results_folder())
        self.targets: list[str] = []
        self.local_rules: list[str] = []
        steps = json.loads(os.environ.get(OWN_STEPS_VARIABLE, "[]"))
        self.own_steps = [OwnStepRule(*step) for step in steps]

    def marker(self, step: str, name: str = "done") -> str:
        return f"{self.results}/store/{step}/{{hash,[0-9a-f]+}}/{name}"

    def inputs(self, wildcards: Any) -> list[str]:
        return []

    def target(self, name: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: []

    def link_inputs(self, wildcards: Any) -> list[str]:
        return []

    def link_path(self, wildcards: Any) -> str:
        return ""

    def awaited(self, wildcards: Any) -> list[str]:
        return []

    def label(self, wildcards: Any) -> str:
        return self._spec(wildcards.hash).label

    def granted(self, job_hash: str) -> dict[str, Any]:
        return self._spec(job_hash).resources

    def threads(self, wildcards: Any) -> int:
        return self.granted(wildcards.hash)["threads"]

    @property
    def resources(self) -> dict[str, Callable[[Any], Any]]:
        def look_up(key: str) -> Callable[[Any], Any]:
            return lambda wildcards: snakemake_resources(self.granted(wildcards.hash)).get(key)

        return {key: look_up(key) for key in RESOURCE_NAMES}

    def _spec(self, job_hash: str) -> JobSpec:
        folder = JobFolder(next((self.results / "store").glob(f"*/{job_hash}")))
        return folder.spec(os.environ.get(INVOCATION_VARIABLE))


RESOURCE_NAMES = (
    *("gpu", "gpu_slots", "mem_mb", "runtime", "nodes", "tasks", "gres", "constraint", "qos"),
    *("slurm_partition", "slurm_account", "slurm_extra"),
)


def snakemake_resources(granted: dict[str, Any]) -> dict[str, Any]:
    """A job's resources under the names that Snakemake and its SLURM plugin know."""
    limits = {"mem_mb": granted["memory_mb"] or 0, "runtime": math.ceil(granted["runtime_s"] / 60)}
    if not granted["on_cluster"]:
        gpus = granted["gpus"]
        return {**limits, "gpu": int(gpus) or None, "gpu_slots": slots_of(gpus) or None}
    # As a generic resource, each node's GPUs go to one task, which torchrun then fans out.
    gres = ":".join(filter(None, ["gpu", granted["gpu_type"], str(granted["gpus"])]))
    flags = [f"--signal=B:TERM@{math.ceil(granted['grace_s'])}", *granted["sbatch"]]
    has_gres = granted["gpus"] and not any(re.match("--(gpus|gres=)", flag) for flag in flags)
    if any(re.match("--mem(=|-per)", flag) for flag in flags):
        limits["mem_mb"] = 0
    return {
        **limits,
        "gres": gres if has_gres else None,
        "nodes": granted["nodes"],
        "tasks": None if has_gres else granted["nodes"],  # With GPUs, SLURM's default is the same.
        "constraint": granted["constraint"],
        "qos": granted["qos"],
        "slurm_partition": granted["partition"],
        "slurm_account": granted["account"],
        "slurm_extra": shlex.join(flags),
    }
