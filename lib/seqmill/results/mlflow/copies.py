"""MLflow's own copies of models, and which of them nobody uses."""

from collections.abc import Collection
from pathlib import Path

from seqmill.errors import UserError
from seqmill.results.mlflow.database import artifacts_folder, damage_of_database, query
from seqmill.results.mlflow.runs import DATABASE, tracked_variants

_RUNS = """
SELECT runs.run_uuid, runs.lifecycle_stage, tags.value FROM runs JOIN tags USING (run_uuid)
WHERE tags.key = 'seqmill.variant'
"""
_LOGGED_MODELS = "SELECT source_run_id, model_id FROM logged_models"
_REGISTERED = "SELECT run_id, source FROM model_versions WHERE current_stage != 'Deleted_Internal'"


def unused_model_copies(results: Path, reached: Collection[str]) -> list[Path]:
    """The model folders of runs that are deleted, or whose model is not among the `reached` jobs.
    A run has two: its artifact `model`, and its logged model. A registered model is kept."""
    if not (results / DATABASE).exists():
        return []
    if fault := damage_of_database(results):
        raise UserError(f"{fault}.")
    in_use = {each.key for each in tracked_variants(results) if each.run["model"] in reached}
    registered = " ".join(map(str, query(results, _REGISTERED)))
    model_of = dict(query(results, _LOGGED_MODELS))
    unused = {
        run_id
        for run_id, stage, key in query(results, _RUNS)
        if (stage != "active" or key not in in_use)
        and run_id not in registered
        and model_of.get(run_id, run_id) not in registered
    }
    if (results / "mlflow-artifacts").is_symlink():  # They may be another store's.
        return []
    root, models = artifacts_folder(results), {model_of.get(run_id) for run_id in unused}
    return sorted(
        [copy for copy in root.glob("*/*/artifacts/model") if copy.parent.parent.name in unused]
        + [copy for copy in root.glob("*/models/*/artifacts") if copy.parent.name in models]
    )
