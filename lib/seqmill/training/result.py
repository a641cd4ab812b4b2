"""What a finished training leaves: the weights that it chose, and an account of itself."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from seqmill.errors import UserError
from seqmill.files.atomic import link_or_copy, read_json, write_json
from seqmill.networks.weights import mean_weights, save_tensors
from seqmill.training.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from seqmill.training.metrics import METRICS_FILE
from seqmill.training.state import dev_score

log = logging.getLogger(__name__)

CHECKPOINT_FILE, SUMMARY_FILE = "checkpoint.safetensors", "training.json"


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


def adopt_result(origin: Path, checkpoints: Checkpoints, metrics: Path) -> Checkpoint:
    """The last checkpoint of the training that finished in `origin`, to go on from. Its curves
    and those epochs' weights that it kept are brought over."""
    files = [origin / name for name in (CHECKPOINT_FILE, SUMMARY_FILE, METRICS_FILE)]
    lost = [path for path in files if not path.is_file()]
    checkpoint = None if lost else read_checkpoint(files[0])
    if checkpoint is None:
        raise UserError(
            f"{(lost or files)[0]} was deleted or is damaged, so that training cannot be "
            "continued. Use `init_from`, which needs only its weights, or train it again with "
            "`-R train`."
        )
    state = checkpoint.facts["state"]
    last, kept = len(state["epochs"]), read_json(origin / SUMMARY_FILE)["kept_epochs"]
    weights = {last: checkpoint.tensors["model"]}
    if len(kept) == 1:
        weights[kept[0]] = load_file(origin / "model.safetensors")
    for epoch, tensors in weights.items():
        save_tensors(checkpoints.weights_of_epoch(epoch), tensors)
    state["continued_after"] = last
    state["lost_epochs"] = [epoch for epoch in range(1, last) if epoch not in weights]
    shutil.copyfile(origin / METRICS_FILE, metrics)
    return checkpoint


def write_result(
    out: Path, checkpoints: Checkpoints, metrics: Path, summary: dict[str, Any]
) -> None:
    weights = mean_weights([checkpoints.weights_of_epoch(n) for n in summary["kept_epochs"]])
    save_tensors(out / "model.safetensors", weights)
    assert checkpoints.newest is not None
    for name, path in ((CHECKPOINT_FILE, checkpoints.newest), (METRICS_FILE, metrics)):
        (out / name).unlink(missing_ok=True)
        link_or_copy(path, out / name)
    write_json(out / SUMMARY_FILE, summary)
