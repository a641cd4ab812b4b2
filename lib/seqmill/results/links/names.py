"""Where a command links the result behind each of its config's names.

`results/experiments/base` means what the config says. So if `--config` makes `base` mean something
else, or if a colleague's project in a shared store has another `base`, the result is linked beside
it, as `base~<the config's id>`.
"""

from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import KnownConfig, read_known_config
from seqmill.engine.store.job import hash_of
from seqmill.engine.store.locks import locked
from seqmill.files.atomic import read_json_object, write_json

SUMMARY = "summary.tsv/"
"""The name under which a config claims the summary and the report. No experiment's ends in `/`."""


def config_behind(results: Path, name: str) -> KnownConfig | None:
    """The config that this name belongs to."""
    owner = read_json_object(_claims_file(results)).get(f"{name}/config")
    return read_known_config(results, owner) if owner else None


class Names:
    """A command claims its names when it starts. When its jobs finish, perhaps days later, it skips
    the names that another command has since claimed with other settings.

    A name is an experiment's, `steps/<step>` or `SUMMARY`.
    """

    def __init__(self, plan: Plan, config: KnownConfig, without_overrides: Plan | None) -> None:
        self._results, self._config = plan.results, config
        self._meanings = _meanings(plan)
        self._as_written = _meanings(without_overrides) if without_overrides else {}

    def lock(self) -> AbstractContextManager[object]:
        return locked(self._results / "store" / "names.lock")

    def place_of(self, name: str) -> str:
        """The name under which the result is linked. That of a variant follows its experiment's."""
        first = name if name.startswith("steps/") else name.partition("/")[0]
        return first + self.suffix_of(first) + name.removeprefix(first)

    def file_name(self, name: str) -> str:
        """The name of the summary or the report."""
        return name.replace(".", f"{self.suffix_of(SUMMARY)}.")

    def beside(self, name: str) -> str:
        """The name under which the result is linked whenever it is displaced."""
        return f"{name}~{self._config.id}"

    def suffix_of(self, name: str) -> str:
        return self.beside("") if name in self.displaced else ""

    @cached_property
    def displaced(self) -> dict[str, str]:
        """The names that are linked with a suffix, each with the reason."""
        claims, reasons = read_json_object(_claims_file(self._results)), {}
        for name, meaning in self._meanings.items():
            if self._as_written.get(name, meaning) != meaning:
                reasons[name] = "`--config` changes it"
            elif claims.get(name) != meaning and (owner := self._other_project(claims, name)):
                reasons[name] = f"{owner} has that name in this store too"
        return reasons

    def claim(self) -> None:
        with self.lock():
            claims, own = read_json_object(_claims_file(self._results)), self._config.id
            claims = {key: value for key, value in claims.items() if value != own}
            for name, meaning in self._meanings.items():
                key = name + self.suffix_of(name)
                claims[key] = meaning
                if not self._other_project(claims, key):
                    claims[f"{key}/config"] = own
            write_json(_claims_file(self._results), claims)

    def still_claimed(self) -> set[str]:
        claims = read_json_object(_claims_file(self._results))
        meanings = self._meanings.items()
        return {name for name, own in meanings if claims.get(name + self.suffix_of(name)) == own}

    def _other_project(self, claims: dict[str, str], name: str) -> Path | None:
        """The config file that owns the name, if it is another project's and still exists."""
        owner = claims.get(f"{name}/config")
        config = (
            read_known_config(self._results, owner) if owner and owner != self._config.id else None
        )
        if not config or config.folder == self._config.folder:
            return None
        path = config.paths(self._results)[0]
        return path if may_exist(path) else None


def may_exist(path: Path) -> bool:
    try:
        return bool(path.stat())
    except OSError as error:
        return isinstance(error, PermissionError)  # It may be in a colleague's private folder.


def _meanings(plan: Plan) -> dict[str, str]:
    experiments = {
        name: hash_of(
            {p.variant.name: [j.hash for j in p.results] for p in plan.of_targets([name])}
        )
        for name in plan.config.experiments
    }
    steps = dict.fromkeys((f"steps/{name}" for name in plan.config.steps), "undecided")
    steps |= {f"steps/{name}": job.hash for name, job in plan.steps.items()}
    return experiments | steps | {SUMMARY: hash_of(experiments)}


def _claims_file(results: Path) -> Path:
    return results / "store" / "names.json"
