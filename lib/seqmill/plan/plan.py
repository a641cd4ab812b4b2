"""A whole config, checked and turned into jobs. Making a plan writes nothing."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seqmill.errors import UserError, did_you_mean
from seqmill.networks.dropout_schedule import schedule_warnings
from seqmill.plan.config_file import read_config
from seqmill.plan.corpora import check_corpus
from seqmill.plan.experiments import Experiments
from seqmill.plan.graph import Graph
from seqmill.plan.listings import awaited_digests
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.settings import Config
from seqmill.settings import checked, merged
from seqmill.store.digests import Digests
from seqmill.store.job import Job, with_ancestors

DEFAULT_CONFIG = Path("config/config.yaml")


class Plan:
    def __init__(self, written: Mapping[str, Any], results: Path) -> None:
        self.results = results
        self.config = config = checked(Config, written)
        corpora = {name: check_corpus(name, corpus) for name, corpus in config.corpora.items()}
        self.graph = Graph(Digests(results), self._find_output)
        experiments = Experiments(config.experiments, corpora)
        self.pipelines: dict[str, Pipeline] = {
            variant.name: Pipeline(variant, self.graph, lambda name: self.pipelines[name])
            for name in config.experiments
            for variant in experiments.variants(name)
        }
        self._under_way: list[str] = []
        for pipeline in self.pipelines.values():
            try:
                pipeline.results  # noqa: B018 (builds the jobs)
            except UserError as error:
                raise UserError(f"experiments.{pipeline.variant.experiment}: {error}") from None

    @classmethod
    def read(
        cls, paths: Iterable[Path], results: Path, overrides: Mapping[str, Any] | None = None
    ) -> "Plan":
        """The plan of config files, of which later ones change earlier ones."""
        written: dict[str, Any] = {}
        for path in list(paths) or [DEFAULT_CONFIG]:
            written = merged(written, read_config(Path(path)))
        return cls(merged(written, overrides or {}), results)

    @property
    def is_provisional(self) -> bool:
        """Whether some hashes wait for a job that digests audio."""
        return bool(
            awaited_digests(job for each in self.pipelines.values() for job in each.results)
        )

    def of_targets(self, targets: Iterable[str]) -> list[Pipeline]:
        """The variants of these experiments, or all for the target `all`."""
        names = set(targets)
        return [
            pipeline
            for pipeline in self.pipelines.values()
            if names & {"all", pipeline.variant.experiment}
        ]

    def requests(self, pipelines: Iterable[Pipeline]) -> dict[Job, dict[str, Any]]:
        """The resources that the config sets for each job. Of variants that share a job, the
        first decides."""
        placement = self.config.cluster.model_dump(exclude={"local_steps", "grace"})
        pipelines = list(pipelines)
        # Another experiment's jobs are among the ancestors if its output is read here.
        owned = [(pipeline, pipeline.own_jobs) for pipeline in pipelines]
        reached = [(pipeline, with_ancestors(pipeline.results)) for pipeline in pipelines]
        requests: dict[Job, dict[str, Any]] = {}
        for pipeline, jobs in owned + reached:
            for job in jobs:
                if job not in requests:
                    requests[job] = dict(placement)
                    for by_step in (self.config.resources, pipeline.variant.keys.resources):
                        if asked := by_step.get(job.step):
                            requests[job] |= {k: getattr(asked, k) for k in asked.model_fields_set}
        return requests

    def warnings(self) -> list[str]:
        found = [
            f"experiments.{pipeline.variant.experiment}: {warning}"
            for pipeline in self.pipelines.values()
            for warning in schedule_warnings(pipeline.variant.settings.train.dropout_schedule)
        ]
        return list(dict.fromkeys(found))

    def _find_output(self, name: str, output: str) -> tuple[Job, str]:
        if name not in self.pipelines:
            fault = (
                "sweeps, so name one variant" if name in self.config.experiments else "is unknown"
            )
            raise UserError(
                f"the experiment `{name}` {fault}. {did_you_mean(name, self.pipelines)}"
            )
        if name in self._under_way:
            circle = " -> ".join([*self._under_way, name])
            raise UserError(f"an experiment needs its own output: {circle}")
        split, _, suffix = output.rpartition(".")
        if split in ("", "train"):
            raise UserError(f"`{output}` is no output. Name a decoded split's, such as `test.hyp`.")
        self._under_way.append(name)
        job = self.pipelines[name].job(f"decoded.{split}")
        self._under_way.pop()
        return job, suffix
