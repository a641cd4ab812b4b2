"""The configs that have used a store, and the jobs that each still reaches."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json, write_json
from seqmill.plan.plan import DEFAULT_CONFIG, Plan
from seqmill.store.job import STORE_FORMAT, hash_of
from seqmill.store.locks import locked


@dataclass(frozen=True)
class KnownConfig:
    folder: str
    """The working directory. It is relative to the results if they lie in it, as both may move."""
    files: list[str]
    overrides: dict[str, Any]
    jobs: list[str]
    """The addresses that it reached when it last ran."""
    format: int = STORE_FORMAT

    @property
    def id(self) -> str:
        return hash_of([self.folder, self.files, self.overrides])[:8]

    def paths(self, results: Path) -> list[Path]:
        return [Path(os.path.normpath(results.resolve() / self.folder / f)) for f in self.files]

    def jobs_now(self, results: Path) -> set[str] | None:
        """What it reaches as it now stands, or None if that cannot be told from here.

        Another folder's config is never planned: its paths, code and version are not ours.
        """
        if self.folder != _working_folder(results):
            return None
        try:
            plan = Plan.read(map(Path, self.files), results, self.overrides)
        except UserError:
            return None
        return None if plan.is_provisional else _addresses(plan)


def registry_lock(results: Path) -> AbstractContextManager[None]:
    return locked(results / "store" / "configs.lock")


def register_config(plan: Plan, files: Sequence[Path], overrides: Mapping[str, Any]) -> None:
    results = plan.results
    names = [_within_working_folder(Path(file)) for file in files or [DEFAULT_CONFIG]]
    config = KnownConfig(_working_folder(results), names, dict(overrides), sorted(_addresses(plan)))
    with registry_lock(results):
        if plan.is_provisional and (before := known_configs(results).get(config.id)):
            config.jobs.extend(sorted(set(before.jobs) - set(config.jobs)))
        write_json(_path(results, config.id), asdict(config))


def known_configs(results: Path) -> dict[str, KnownConfig]:
    configs = {}
    for path in sorted(results.glob("store/configs/*.json")):
        if (stored := read_json(path)) is None:
            raise UserError(f"{path} is damaged. Delete it, and run its config again.")
        check_format(stored.get("format"), STORE_FORMAT, path)
        configs[path.stem] = KnownConfig(**stored)
    return configs


def forget_config(results: Path, config_id: str) -> None:
    _path(results, config_id).unlink()


def _path(results: Path, config_id: str) -> Path:
    return results / "store" / "configs" / f"{config_id}.json"


def _addresses(plan: Plan) -> set[str]:
    jobs = plan.graph.jobs.values()
    paths = {file.path for job in jobs for file in job.files.values()}
    return {job.address for job in jobs} | jobs_holding(paths, plan.results)


def jobs_holding(paths: Iterable[str], results: Path) -> set[str]:
    """The addresses of the jobs in whose results these paths lie, as an experiment's links do."""
    store = (results / "store").resolve()
    real = (Path(path).resolve() for path in paths)
    return {
        "/".join(path.relative_to(store).parts[:2]) for path in real if path.is_relative_to(store)
    }


def _working_folder(results: Path) -> str:
    here, results = Path.cwd(), results.resolve()
    return os.path.relpath(here, results) if results.is_relative_to(here) else str(here)


def _within_working_folder(path: Path) -> str:
    path = Path(os.path.normpath(path.absolute()))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
