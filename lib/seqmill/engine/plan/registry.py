"""The configs that have used a store, with the jobs and files that each had when it last ran."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.store.folder import JobFolder, in_project, jobs_holding
from seqmill.engine.store.job import STORE_FORMAT, Job, hash_of
from seqmill.engine.store.locks import locked
from seqmill.engine.store.old_formats.format_1 import digest_seen_by_jobs
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json_object, write_json


@dataclass(frozen=True)
class KnownConfig:
    folder: str
    """The working directory. If the results folder is inside it, the path is relative to that
    folder, so that the whole project can be moved."""
    files: list[str]
    overrides: dict[str, Any]
    jobs: list[str] = field(default_factory=list)
    """The addresses of the jobs that the config had when it last ran."""
    superseded: list[str] = field(default_factory=list)
    """Finished jobs of earlier versions of the config. They stay until their replacements
    finish."""
    seen: dict[str, str] = field(default_factory=dict)
    """The digest of each of the config's files, by the path that the config gives."""
    results: str = "results"
    """The results folder, relative to `folder`. If this store is elsewhere now, it was renamed."""
    format: int = STORE_FORMAT

    @classmethod
    def of(cls, source: ConfigSource, results: Path) -> "KnownConfig":
        place, *names = (in_project(os.path.abspath(each)) for each in (results, *source.paths))  # noqa: PTH100
        return cls(_working_folder(results), names, dict(source.overrides), results=place)

    @property
    def id(self) -> str:
        return hash_of([self.folder, self.files, self.overrides])[:8]

    @property
    def source(self) -> ConfigSource:
        return ConfigSource(list(map(Path, self.files)), self.overrides)

    def paths(self, results: Path) -> list[Path]:
        return [Path(os.path.normpath(results.resolve() / self.folder / f)) for f in self.files]

    def ran_from_here(self, results: Path) -> bool:
        """Whether the config ran in this working directory, with this store. If not, it cannot be
        planned here, as its paths, code and seqmill version may differ."""
        same_store = Path(self.results).resolve() == results.resolve()
        return self.folder == _working_folder(results) and same_store


def registry_lock(results: Path) -> AbstractContextManager[object]:
    return locked(results / "store" / "configs.lock")


def register_config(
    config: KnownConfig,
    results: Path,
    jobs: Iterable[Job],
    seen: Mapping[str, str],
    *,
    is_provisional: bool,
) -> None:
    jobs = list(jobs)
    with registry_lock(results):
        before, addresses = read_known_config(results, config.id), addresses_of(jobs, results)
        superseded = _superseded(before, jobs, results) if before else []
        if is_provisional and before:
            addresses, seen = addresses | set(before.jobs), {**before.seen, **seen}
        stored = asdict(
            replace(config, jobs=sorted(addresses), superseded=superseded, seen=dict(seen))
        )
        write_json(
            config_file(results, config.id), stored | {"checksum": hash_of(stored)}, durable=True
        )


def _superseded(before: KnownConfig, jobs: list[Job], results: Path) -> list[str]:
    """An experiment's last results are kept for as long as the experiment has no newer ones."""
    gone = {*before.jobs, *before.superseded} - {job.address for job in jobs}
    if not gone:
        return []
    unfinished = {job.label for job in jobs if not JobFolder.at(results, job.address).record()}
    specs = {address: JobFolder.at(results, address).last_spec() for address in gone}
    waiting = [
        address
        for address, spec in specs.items()
        if spec and spec.label in unfinished and JobFolder.at(results, address).record()
    ]
    kept = set()
    while waiting:
        if spec := specs.pop(address := waiting.pop(), None):
            kept.add(address)
            waiting += spec.inputs.values()
    return sorted(kept)


def read_known_config(results: Path, config_id: str) -> KnownConfig | None:
    """None if there is no such config, or if its file is damaged."""
    path = config_file(results, config_id)
    stored = read_json_object(path)
    checksum = stored.pop("checksum", None)
    if not stored or (checksum != hash_of(stored) and (checksum or stored.get("format") != 1)):
        return None
    check_format(stored["format"], STORE_FORMAT, path)
    with suppress(TypeError):
        return KnownConfig(**stored)
    return None


def known_configs(results: Path) -> dict[str, KnownConfig]:
    configs = {}
    for path in sorted(results.glob("store/configs/*.json")):
        if (config := read_known_config(results, path.stem)) is None:
            raise UserError(f"{path} is damaged. Run its config again, or else delete the file.")
        configs[path.stem] = config
    return configs


def configs_of_this_project(results: Path) -> list[KnownConfig]:
    """The configs that have run in this working directory, the most recently changed first."""
    paths = sorted(results.glob("store/configs/*.json"), key=lambda path: -path.stat().st_mtime)
    found = filter(None, (read_known_config(results, path.stem) for path in paths))
    return [config for config in found if config.folder == _working_folder(results)]


def last_used(results: Path) -> set[str]:
    """The addresses of the jobs whose results this project's configs had when they last ran."""
    configs = configs_of_this_project(results)
    return {address for config in configs for address in (*config.jobs, *config.superseded)}


def last_seen(configs: list[KnownConfig], results: Path, key: str) -> str | None:
    """The digest that the file with this path had when one of these configs last ran."""
    for config in configs:
        jobs = config.jobs if config.format == 1 else []
        if digest := config.seen.get(key) or digest_seen_by_jobs(jobs, results, key):
            return digest
    return None


def config_file(results: Path, config_id: str) -> Path:
    return results / "store" / "configs" / f"{config_id}.json"


def addresses_of(jobs: Iterable[Job], results: Path) -> set[str]:
    """The addresses of these jobs, and of the jobs whose results contain their input files."""
    jobs = list(jobs)
    paths = {file.path for job in jobs for file in job.files.values()}
    return {job.address for job in jobs} | jobs_holding(paths, results)


def _working_folder(results: Path) -> str:
    here, results = Path.cwd(), results.resolve()
    return os.path.relpath(here, results) if results.is_relative_to(here) else str(here)
