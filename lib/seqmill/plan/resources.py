"""What each job gets, from what the config asks for and where the pipeline runs."""

from dataclasses import dataclass
from typing import Any

from seqmill.steps import STEPS

DEFAULT_RUNTIME_S = 4 * 3600
THREADS_PER_GPU = 4
MOST_DEFAULT_THREADS = 8


@dataclass(frozen=True)
class Site:
    is_cluster: bool
    """Whether jobs go to SLURM, unless their step is one of `cluster.local_steps`."""
    cores: int
    gpus: int
    trainings: int
    """How many trainings the command computes. Locally they share the cores."""
    grace_s: float


def grant(step: str, request: dict[str, Any], site: Site) -> dict[str, Any]:
    """The resources in a job's spec."""
    on_cluster, uses_gpu = site.is_cluster and not request.get("is_local"), STEPS[step].gpu
    gpus, device = request.get("gpus"), "cuda"
    if gpus is None:
        gpus = int(uses_gpu and (on_cluster or site.gpus > 0))
        device = "cuda" if on_cluster else "auto"  # Nobody asked, and torch may be a CPU build.
    if not gpus or request.get("device") == "cpu":
        device = "cpu"
        gpus *= on_cluster

    threads = 1
    if uses_gpu and on_cluster:
        threads = THREADS_PER_GPU * max(1, gpus)
    elif STEPS[step].distributed:
        threads = min(max(1, site.cores // max(1, site.trainings)), MOST_DEFAULT_THREADS)
    processes = request.get("processes") or max(1, request.get("gpus") or 1)
    default_memory_mb = STEPS[step].memory_mb if on_cluster else None
    runtime_s = request.get("runtime") or DEFAULT_RUNTIME_S
    return {
        **{key: request.get(key) for key in ("partition", "account", "qos", "constraint")},
        "on_cluster": on_cluster,
        "threads": request.get("threads") or max(threads, processes),
        "gpus": gpus,
        "gpu_type": request.get("gpu_type"),
        "device": device,
        "processes": processes,
        "memory_mb": request.get("memory") or default_memory_mb,
        "runtime_s": runtime_s,
        "grace_s": min(site.grace_s, runtime_s / 4),
    }
