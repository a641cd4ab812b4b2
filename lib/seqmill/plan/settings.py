"""The keys of a config that belong to no family and to no corpus format."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PlainSerializer

from seqmill.errors import did_you_mean
from seqmill.settings import Positive, Seconds, Settings
from seqmill.steps import STEPS

MEGABYTES = {"m": 1, "g": 1024, "t": 1024**2}


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(
            f"`{name}` cannot be a name. Use letters, digits, `_`, `.` and `-`, and start with a "
            "letter or digit"
        )
    return name


def _check_step(name: str) -> str:
    if name not in STEPS:
        raise ValueError(f"there is no step `{name}`. {did_you_mean(name, STEPS)}")
    return name


def _check_label(label: Any) -> Any:
    if isinstance(label, float):
        raise ValueError("put it in quotes: as numbers, 1.1 and 1.10 would be the same label")
    return label


def _to_megabytes(value: Any) -> int:
    amount = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mgt])(?:i?b)?", str(value).lower())
    if not amount:
        raise ValueError(f"`{value}` is no amount of memory. Write it with a unit: 500M or 16G")
    return round(float(amount[1]) * MEGABYTES[amount[2]])


Name = Annotated[str, AfterValidator(_check_name)]
StepName = Annotated[str, AfterValidator(_check_step)]
Megabytes = Annotated[
    int,
    BeforeValidator(_to_megabytes, json_schema_input_type=str),
    PlainSerializer(lambda megabytes: f"{megabytes}M"),
]


class Placement(Settings):
    partition: str | None = None
    """The SLURM partition."""
    account: str | None = None
    """The SLURM account."""
    qos: str | None = None
    """The SLURM quality of service."""
    constraint: str | None = None
    """The node features that SLURM must provide."""
    gpu_type: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """The GPU model, as SLURM names it."""


class Resources(Placement):
    """What one step's jobs ask for. None of it is hashed."""

    threads: Positive | None = None
    """Cores. By default 1, but a share of the machine for `train`, or 4 per cluster GPU."""
    gpus: NonNegativeInt | None = None
    """For `train` and `decode`. By default 1 on a cluster, and 1 locally if there is one."""
    device: Literal["cpu"] | None = None
    """Compute on the CPU, even in an allocation with GPUs."""
    processes: Positive | None = None
    """Processes that train together. By default, one per GPU."""
    memory: Megabytes | None = None
    """Main memory. On a cluster, by default 8G for `train` and `decode`, and otherwise 4G."""
    runtime: Seconds | None = None
    """The time limit of one allocation, by default 4h. Training goes on over several."""


class Cluster(Placement):
    """Defaults for all cluster jobs."""

    local_steps: tuple[StepName, ...] = ("download", "package", "score")
    """The steps that run where Snakemake does, on the login node."""
    grace: Seconds = 120.0
    """How long before the time limit a training is told to save."""


class Tracking(Settings):
    enabled: bool = True
    """Whether runs are recorded in MLflow."""
    uri: str | None = None
    """Any MLflow tracking URI. By default, the SQLite file `mlflow.db` among the results."""
    every: Seconds = 30.0
    """The time between syncs while jobs run."""


class Config(Settings):
    corpora: dict[Name, dict[str, Any]]
    """Corpora by name."""
    experiments: Annotated[dict[Name, dict[str, Any]], Field(min_length=1)]
    """Experiments by name. Each is a target."""
    resources: dict[StepName, Resources] = {}
    """Defaults by step, for all experiments."""
    cluster: Cluster = Cluster()
    tracking: Tracking = Tracking()


class ExperimentKeys(Settings):
    """An experiment's own keys. All its others are sections of its family."""

    family: str
    """The kind of model."""
    corpus: str
    """The corpus to train and test on."""
    extends: str | None = None
    """An experiment to inherit everything from, except its `sweep`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Values by dotted key. Each combination is a variant."""
    revision: Annotated[str, BeforeValidator(_check_label)] | None = None
    """Any label. A new one trains anew and keeps the old result, as after an edit to the model."""
    resources: dict[StepName, Resources] = {}
    """What this experiment's jobs ask for, by step."""
