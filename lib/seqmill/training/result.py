"""What a finished training leaves: the weights that it chose, and an account of itself."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqmill.files.atomic import link_or_copy, write_json
from seqmill.training.checkpoints import Checkpoints
from seqmill.training.metrics import METRICS_FILE
from seqmill.training.state import dev_score
from seqmill.training.weights import mean_weights, save_tensors

log = logging.getLogger(__name__)


def best_combination(
    candidates: list[int], select_by: str, validate_mean: Callable[[list[int]], dict[str, float]]
) -> list[int]:
    """Kaldi's final combination: the newest n epochs, for the n whose mean is best on dev."""
    tails = [candidates[-count:] for count in range(1, len(candidates) + 1)]
    statistics = [validate_mean(tail) for tail in tails]
    best = min(range(len(tails)), key=lambda index: dev_score(statistics[index], select_by))
    log.info(
        f"combining the last {len(tails[best])} of {len(candidates)} epochs: dev {select_by} "
        f"{statistics[0][select_by]:.4g} -> {statistics[best][select_by]:.4g}"
    )
    return tails[best]


def write_result(
    out: Path, checkpoints: Checkpoints, metrics: Path, summary: dict[str, Any]
) -> None:
    weights = mean_weights([checkpoints.weights_of_epoch(n) for n in summary["kept_epochs"]])
    save_tensors(out / "model.safetensors", weights)
    assert checkpoints.newest is not None
    for name, path in (("checkpoint.safetensors", checkpoints.newest), (METRICS_FILE, metrics)):
        (out / name).unlink(missing_ok=True)
        link_or_copy(path, out / name)
    write_json(out / "training.json", summary)
