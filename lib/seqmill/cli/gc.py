"""`seqmill gc`."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from seqmill.engine.plan.garbage import (
    Garbage,
    delete_job,
    find_garbage,
    find_optimizer_states,
    reached_jobs,
    size_of,
    tidy_index,
)
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import (
    KnownConfig,
    config_file,
    known_configs,
    registry_lock,
)
from seqmill.engine.store.folder import JobFolder, results_folder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.sharing import is_read_only, writing_to
from seqmill.errors import UserError, did_you_mean
from seqmill.files.tsv import printable
from seqmill.progress import duration
from seqmill.results.links import remove_dead_links
from seqmill.results.links.names import may_exist
from seqmill.results.mlflow.copies import unused_model_copies
from seqmill.results.status.reasons import Reasons
from seqmill.results.terminal import print_table
from seqmill.wording import counted


def gc(
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="The id of a config that is no longer in use."),
    ] = None,
    forget_last_run: Annotated[
        bool,
        typer.Option(
            "--forget-last-run",
            help="Keep only the jobs that this folder's configs need now, not those of their last "
            "run.",
        ),
    ] = False,
    optimizer_states: Annotated[
        bool,
        typer.Option(
            "--optimizer-states",
            help="Also list the optimizer states of finished trainings, about three quarters "
            "of their size. Only `continue_from` needs them.",
        ),
    ] = False,
    mlflow_models: Annotated[
        bool,
        typer.Option(
            "--mlflow-models",
            help="Also list MLflow's copies of unused models, in results/mlflow-artifacts/. "
            "Registered models, curves and scores stay.",
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before deleting.")] = False,
) -> None:
    results, forgotten = results_folder(), set(forget or ())
    if not (results / "store" / "configs").is_dir():
        raise UserError(
            f"no config has used {results}. Run from the project's folder, or set SEQMILL_RESULTS."
        )
    if delete and is_read_only(results):
        raise UserError(f"you cannot write to {results}, so you cannot delete from it")

    def survey() -> tuple[list[Garbage], list[Plan], list[Path], list[Path]]:
        configs = known_configs(results)
        kept = [config for name, config in configs.items() if name not in forgotten]
        reached, plans = reached_jobs(results, kept, keep_last_run=not forget_last_run)
        garbage = find_garbage(results, reached)
        doomed = {each.folder.path for each in garbage}
        states = find_optimizer_states(results, plans) if optimizer_states else []
        copies = unused_model_copies(results, reached) if mlflow_models else []
        return garbage, plans, [each for each in states if each.parents[1] not in doomed], copies

    _list_configs(known_configs(results), forgotten, results)
    garbage, plans, states, copies = survey()
    _list_jobs(garbage)
    _list_trainings(garbage, plans, results)
    states_size, copies_size = (decimal(size_of(paths, set())) for paths in (states, copies))
    if optimizer_states:
        print(f"Optimizer states of finished trainings: {len(states):,} ({states_size}).")
    if mlflow_models:
        count = counted(len(copies), "copy", "copies")
        print(f"MLflow holds {count} of unused models ({copies_size}).")
    if not (garbage or forgotten or states or copies):
        return
    if not delete:
        print("Nothing was changed. To delete what is listed, add --delete.")
        return
    if not yes and _is_on_a_terminal():
        typer.confirm("Delete all this?", abort=True)

    # The lock keeps other commands from starting to use a job while it is deleted. One may have
    # started since the listing, so survey again.
    with writing_to(results), registry_lock(results):
        still_garbage, _, still_states, still_copies = survey()
        listed = {each.folder for each in garbage}
        _delete_jobs([each for each in still_garbage if each.folder in listed], results)
        for state in set(states) & set(still_states):
            state.unlink()
        for copy in set(copies) & set(still_copies):
            shutil.rmtree(copy)
        for config_id in forgotten:
            config_file(results, config_id).unlink()


def _is_on_a_terminal() -> bool:
    return sys.stdin.isatty()


def _list_configs(configs: dict[str, KnownConfig], forgotten: set[str], results: Path) -> None:
    if unknown := min(forgotten - configs.keys(), default=None):
        raise UserError(
            f"`--forget`: no config has the id `{unknown}`. {did_you_mean(unknown, configs)}"
        )
    print("Configs that have used this store:")
    for config_id, config in configs.items():
        paths = config.paths(results)
        remark = "" if all(map(may_exist, paths)) else " (not found; `--forget` frees its jobs)"
        remark = " (to forget)" if config_id in forgotten else remark
        overrides = f" --config {config.overrides}" if config.overrides else ""
        print(printable(f"  {config_id}  {' '.join(map(str, paths))}{overrides}{remark}"))


def _list_jobs(garbage: list[Garbage]) -> None:
    if not garbage:
        print("These configs need every job in the store.")
        return
    rows = [[decimal(each.size), each.folder.address, printable(each.label)] for each in garbage]
    print_table(["size", "job", "label"], rows, [False, True, True])
    size = decimal(sum(each.size for each in garbage))
    print(f"No config needs the {counted(len(garbage), 'job')} above ({size}).")


def _list_trainings(garbage: list[Garbage], plans: list[Plan], results: Path) -> None:
    """List the unneeded trainings, each with how long it took and why no config needs it."""
    store = Freshness(results)
    reasons = Reasons(store)
    planned = {
        f"train {name}": pipeline.weights
        for plan in plans
        for name, pipeline in plan.pipelines.items()
        if pipeline.variant.trains
    }
    trainings = [each for each in garbage if each.folder.step == "train"]
    others = set(JobFolder.all_in(results, "train")) - {each.folder for each in trainings}
    kept = {record.digest for folder in others if (record := folder.record())}
    if trainings:
        print("These trainings are among them:")
    for each in trainings:
        record = store.record(each.folder.address)
        cost = f"took {duration(record.seconds)}" if record else "unfinished"
        why = "no remaining config has an experiment with this name and these settings"
        if now := planned.get(each.label):
            differences = reasons.differences(now, each.folder.address)
            why = f"the config now differs: {'; '.join(differences)}"
        if record and record.digest in kept:
            why = "a job that is kept has the same model"
        print(printable(f"  {each.label} ({each.folder.address}, {cost}): {why}"))


def _delete_jobs(garbage: list[Garbage], results: Path) -> None:
    deleted = 0
    for each in garbage:
        try:
            deleted += delete_job(each.folder)
        except OSError as error:
            print(f"Cannot delete {each.folder.path}: {error.strerror}")
    tidy_index(results)
    remove_dead_links(results)
    print(f"Deleted {counted(deleted, 'job')}.")
