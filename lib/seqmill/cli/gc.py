"""`seqmill gc`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqmill.errors import UserError, did_you_mean
from seqmill.files.tsv import printable
from seqmill.store.folder import results_folder

if TYPE_CHECKING:
    from seqmill.plan.garbage import Garbage


def gc(
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    forget: Annotated[
        list[str] | None, typer.Option(help="The id of a config that is no longer in use.")
    ] = None,
) -> None:
    """List the jobs that no config which has used this store still reaches."""
    from seqmill.plan.garbage import find_garbage
    from seqmill.plan.registry import forget_config, known_configs, registry_lock

    results, forgotten = results_folder(), set(forget or ())
    if not (results / "store" / "configs").is_dir():
        raise UserError(
            f"no config has used {results}. Run from the project's folder, or set SEQMILL_RESULTS."
        )
    with registry_lock(results):  # No command starts to rely on a job while it is deleted.
        configs = known_configs(results)
        if unknown := min(forgotten - configs.keys(), default=None):
            raise UserError(
                f"`--forget`: no config has the id `{unknown}`. {did_you_mean(unknown, configs)}"
            )
        print("Configs that have used this store:")
        for config_id, config in configs.items():
            paths = config.paths(results)
            remark = "" if all(map(_is_there, paths)) else " (not found; `--forget` frees its jobs)"
            remark = " (to forget)" if config_id in forgotten else remark
            overrides = f" --config {config.overrides}" if config.overrides else ""
            print(printable(f"  {config_id}  {' '.join(map(str, paths))}{overrides}{remark}"))

        garbage = find_garbage(results, (configs[name] for name in configs.keys() - forgotten))
        _list(garbage)
        if delete:
            _delete(garbage, results)
            for config_id in forgotten:
                forget_config(results, config_id)
        elif garbage or forgotten:
            print("Nothing was changed. To do it, add --delete.")


def _is_there(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:  # A colleague's home.
        return True


def _list(garbage: list["Garbage"]) -> None:
    from rich.filesize import decimal

    from seqmill.reporting.terminal import print_table

    if not garbage:
        print("They reach every job.")
        return
    rows = [[decimal(each.size), each.folder.address, printable(each.label)] for each in garbage]
    print_table(["size", "job", "made as"], rows, [False, True, True])
    print(f"None reaches these {len(garbage):,} jobs, of {decimal(sum(g.size for g in garbage))}.")


def _delete(garbage: list["Garbage"], results: Path) -> None:
    from seqmill.plan.garbage import delete_job
    from seqmill.reporting.links import remove_dead_links

    deleted = 0
    for each in garbage:
        try:
            deleted += delete_job(each.folder)
        except OSError as error:
            print(f"Cannot delete {each.folder.path}: {error.strerror}")
    remove_dead_links(results)
    print(f"Deleted {deleted:,} jobs.")
