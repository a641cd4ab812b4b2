"""`seqmill.Project`: a project from Python. The `seqmill` command is a thin layer over it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from seqmill.api import frames
from seqmill.api.running import run_snakemake
from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import results_folder
from seqmill.engine.store.job import hash_of
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.results.links.model_folders import planned_model

if TYPE_CHECKING:
    from pandas import DataFrame

    from seqmill.engine.trained.model import TrainedModel
    from seqmill.results.compare.ranking import Comparison

Names = str | Iterable[str] | None
FilePath = str | os.PathLike[str]


class Project:
    """A working directory with its config and its results.

    Each call reads the config anew, and shows only results that fit it as it is now. A fault in
    the config, the data or a job raises `seqmill.UserError`.
    """

    def __init__(
        self,
        folder: FilePath = ".",
        config: Mapping[str, Any] | FilePath | Iterable[FilePath] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        """`config` is a whole config, or its files as for `--configfile`. By default it is
        `config/config.yaml`. `overrides` changes it, as `--config` does."""
        self.folder = Path(folder).expanduser().absolute()
        if not self.folder.is_dir():
            raise UserError(f"there is no folder {self.folder}")
        self._config = [config] if isinstance(config, str | os.PathLike) else config or []
        self._overrides = dict(overrides or {})

    def run(self, *targets: str, cores: int | None = None, profile: str | None = None) -> None:
        """As `snakemake`, by default for `all` and on all cores, or with `profile="slurm"`."""
        self.plan(*(name for name in targets if "/" not in name))  # Any other may be a file.
        with self._entered():
            run_snakemake(self._source(), targets or ("all",), cores, profile)

    def scores(self, *experiments: str) -> "DataFrame":
        """A row for each variant, corpus, split and metric, with a column for each setting."""
        with self._planned(experiments) as (plan, names):
            return frames.scores(plan.of_targets(names), plan.store)

    def curves(self, *experiments: str) -> "DataFrame":
        """A row for each point of each training's curves, those still under way included."""
        with self._planned(experiments) as (plan, names):
            return frames.curves(plan.of_targets(names), plan.store)

    def outputs(self, experiment: str, split: str = "test") -> "DataFrame":
        """A row for each variant and item, with its input, its reference and the output."""
        with self._planned([experiment]) as (plan, names):
            return frames.outputs(plan.of_targets(names), split, plan.store)

    def trials(self, experiment: str) -> "DataFrame":
        """A row for each of a study's trials so far, with its values and how it ended."""
        with self._planned([experiment]) as (plan, _):
            experiments = plan.checked.experiments
            if experiment not in plan.config.experiments or not experiments.is_study(experiment):
                raise UserError(f"`{experiment}` has no `trials`")
            return frames.trials(plan.searches.trials.get(experiment, []))

    def compare(self, *experiments: str, **options: Any) -> "DataFrame":
        """The rows of `seqmill compare`, whose options are those of `comparisons`."""
        return frames.comparisons(self.comparisons(*experiments, **options))

    def comparisons(
        self,
        *experiments: str,
        baseline: str | None = None,
        split: Names = None,
        metric: Names = None,
        by: Names = None,
        outside: Names = None,
        test: Literal["seeds", "items"] = "seeds",
    ) -> list["Comparison"]:
        from seqmill.results.compare.selection import Request, compare_experiments

        if test not in ("seeds", "items"):
            raise UserError(f"`test` is `{test}`, and must be `seeds` or `items`")
        with self._planned(experiments) as (plan, names):
            splits, metrics, files = map(_listed, (split, metric, outside))
            request = Request(splits, metrics, baseline, files, "all" not in names, test == "items")
            return compare_experiments(plan, names, request, _listed(by))

    def load(self, experiment: str, device: str = "cpu") -> "TrainedModel":
        """The experiment's model, as `seqmill.load` gives it."""
        from seqmill.engine.trained.model import TrainedModel

        with self._planned([experiment.partition("/")[0]]) as (plan, _):
            folder, decoding = planned_model(plan, experiment)
            return TrainedModel(folder.absolute(), device, decoding)

    def plan(self, *targets: str, accepting: bool = False) -> Plan:
        """For seqmill's own commands: the config as jobs, checked to have these targets."""
        with self._entered():
            plan = Plan(self._source().read(), results_folder(), accepting=accepting)
            for name in targets:
                plan.check_target(name)
            return plan

    @contextmanager
    def _planned(self, names: Iterable[str]) -> Iterator[tuple[Plan, list[str]]]:
        names = list(dict.fromkeys(name for given in names for name in _listed(given))) or ["all"]
        with self._entered():
            yield self.plan(*names), names

    def _entered(self) -> chdir[Path]:
        """A config's paths, and the user's modules, are found from the working directory."""
        return chdir(self.folder)

    def _source(self) -> ConfigSource:
        """Snakemake, and later `seqmill gc`, need a config as a file."""
        if not isinstance(self._config, Mapping):
            return ConfigSource(list(map(Path, self._config)), self._overrides)
        text = json.dumps(self._config, indent=1, ensure_ascii=False, default=_as_plain) + "\n"
        if not (path := Path("config", f"from-python-{hash_of(text)[:8]}.yaml")).exists():
            write_text(path, text)
        return ConfigSource([path], self._overrides)


def _listed(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given or ()))


def _as_plain(value: Any) -> Any:
    """Paths, and NumPy's numbers and arrays, as people put them into a config."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") or isinstance(value, range):
        return list(value) if isinstance(value, range) else value.tolist()
    raise UserError(f"a config cannot hold the {type(value).__name__} {value!r:.60}")
