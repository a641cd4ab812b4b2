"""What releases up to 0.2.0 could get wrong in training and decoding."""

import json
import math
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import Check, section
from seqmill.files.atomic import read_json_object

TUNED_FILE = "tuned.json"
# By kind of preparation, each tuned weight and the setting that lists its values.
GRIDS = {
    "ctc-tuning": {"alpha": "alphas", "beta": "betas"},
    "graph-tuning": {"lm_weight": "lm_weights"},
}


def divergence_behind(package: JobFolder) -> str | None:
    """How a training diverged whose model this job packaged or combined, or None. An epoch that
    `models` names is the user's choice, and is not judged by what came after it."""
    inputs = spec.inputs if (spec := package.last_spec()) else {}
    if "weights" in inputs:
        return _divergence_of(package.sibling(inputs["weights"]).out)
    members = (
        package.sibling(address)
        for role, address in inputs.items()
        if address.startswith("package/") and f"training:{role.partition(':')[2]}" not in inputs
    )
    return next(filter(None, map(divergence_behind, members)), None)


def _divergence_of(training: Path) -> str | None:
    summary = read_json_object(training / "training.json")
    if "diverged" in summary or not summary.get("epochs"):
        return summary.get("diverged")
    # Up to 0.2.0 the trainer gave no verdict and did not score dev before it began, so only a
    # blatant case is known from what it stored.
    if 2 * summary["skipped"] > summary["updates"]:
        return f"it skipped {summary['skipped']:,} of its {summary['updates']:,} updates"
    kept = summary["kept_epochs"]
    for epoch in (*kept, len(summary["epochs"])):
        loss = summary["epochs"][epoch - 1]["dev"].get("loss", 0)
        if not math.isfinite(loss) or (loss > 100 and _is_exploded(loss, epoch in kept, training)):
            return f"its dev loss was {loss:.4g} after epoch {epoch}"
    return None


def _is_exploded(dev_loss: float, is_kept: bool, training: Path) -> bool:
    losses = []
    metrics = training / "metrics.jsonl"
    for line in metrics.read_bytes().splitlines() if metrics.is_file() else ():
        if b'"train/loss"' in line and line.endswith(b"}}"):
            losses.append(json.loads(line)["values"]["train/loss"])
    limit = losses[0] + 10 * max(abs(losses[0]), 10) if losses else 100
    # With a low training loss, a later epoch than the model's has only overfitted.
    return dev_loss > limit and (is_kept or not losses or losses[-1] > limit)


def _of_tuning(folder: JobFolder, spec: JobSpec) -> str | None:
    if not (grid := GRIDS.get(spec.settings.get("kind", ""))):
        return None
    tuned, listed = read_json_object(folder.out / TUNED_FILE), spec.settings["settings"]

    def rates(trial: dict[str, Any]) -> Any:
        return trial["wer"], trial.get("cer")

    for weight, setting in grid.items():
        values = [trial[weight] for trial in tuned["trials"]]
        others = [rates(trial) for trial in tuned["trials"] if trial[weight] != tuned[weight]]
        is_at_edge = tuned[weight] in (min(values), max(values)) and rates(tuned) not in others
        if is_at_edge and setting not in section(listed, "tuning") and not _is_trained_on(folder):
            return f"it stopped at the edge of its values for `{weight}`"
    return None


def _is_trained_on(tuning: JobFolder) -> bool:
    """Whether a training began from an epoch or an average whose folder holds this tuning. Another
    result would have it train again."""

    def holds(job: JobFolder) -> bool:
        spec = job.last_spec() if job.step == "package" else None
        return job == tuning or bool(
            spec and any(holds(job.sibling(a)) for a in spec.inputs.values())
        )

    specs = filter(None, map(JobFolder.last_spec, JobFolder.all_in(tuning.results, "train")))
    return any(holds(tuning.sibling(s.inputs["initial"])) for s in specs if "initial" in s.inputs)


def _of_decoding(folder: JobFolder, spec: JobSpec) -> str | None:
    package = folder.sibling(spec.inputs["model"])
    # Decoding then fails at once, so the training and its model folder stay as they are.
    if how := divergence_behind(package):
        return f"it decoded a model whose training had diverged: {how}"
    sections, model = spec.settings["sections"], package.out
    if others := sections.keys() - {"decode"}:
        described = read_json_object(model / "model.json")
        if dropped := others - described.get("settings", {}).keys():
            return f"it ignored the section `{min(dropped)}`"
    decode = section(sections, "decode")
    tuned = read_json_object(model / "tuning" / TUNED_FILE)
    if "greedy" in tuned and decode.get("beam") != 1 and not decode.keys() & {"alpha", "beta"}:
        unit = read_json_object(model / "language-model" / "language_model.json")["unit"]
        rate = "wer" if unit == "words" else "cer"
        if tuned[rate] > tuned["greedy"][rate]:
            return "it used a language model that did harm on dev"
    return None


CHECKS: dict[str, Check] = {"prepare": _of_tuning, "decode": _of_decoding}
