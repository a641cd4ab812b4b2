"""A whole config, checked and turned into jobs. Making a plan writes nothing."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from seqmill.data.corpora.export import EXPORT_FILE, export_items
from seqmill.data.part import Preparation
from seqmill.engine.plan.config.corpora import check_corpus
from seqmill.engine.plan.config.experiments import Experiments
from seqmill.engine.plan.config.keys import Config, Placement, Resources, errors_at
from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.jobs.code_versions import CodeVersions
from seqmill.engine.plan.jobs.evaluation import plan_decoding, plan_scoring
from seqmill.engine.plan.jobs.graph import Graph
from seqmill.engine.plan.jobs.local_files import LocalFiles, RuleFinder
from seqmill.engine.plan.jobs.own_steps import plan_own_step
from seqmill.engine.plan.jobs.packaging import plan_package, plan_with_decoding
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.jobs.training import plan_training
from seqmill.engine.plan.resources import check_resources
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, with_ancestors
from seqmill.engine.trained.folder import DECODE_FILE
from seqmill.errors import UserError, did_you_mean
from seqmill.models.layers.dropout_schedule import schedule_warnings
from seqmill.settings import File, Settings, checked

PLANNERS = {
    "train": plan_training,
    "package": plan_package,
    "decode": plan_decoding,
    "score": plan_scoring,
}


class CheckedConfig:
    """All that can be known of a config without looking at its data."""

    def __init__(self, written: Mapping[str, Any]) -> None:
        self.written = written
        self.keys = keys = checked(Config, written)
        self.corpora = {name: check_corpus(name, corpus) for name, corpus in keys.corpora.items()}
        self.experiments = experiments = Experiments(keys.experiments, self.corpora)
        self.variants = [each for name in keys.experiments for each in experiments.variants(name)]
        check_resources(keys, [variant.keys for variant in self.variants])

    @property
    def targets(self) -> list[str]:
        """Experiments, the variants of sweeps, and steps."""
        swept = [variant.name for variant in self.variants if variant.swept]
        return [*self.keys.experiments, *swept, *self.keys.steps]


class Plan:
    def __init__(
        self,
        config: CheckedConfig | Mapping[str, Any],
        results: Path,
        find_rule: RuleFinder = lambda path: None,
        *,
        store: Freshness | None = None,
        settled: Mapping[str, Job] | None = None,
        accepting: bool = False,
    ) -> None:
        """`CodeVersions` explains `settled` and `accepting`."""
        self.checked = config if isinstance(config, CheckedConfig) else CheckedConfig(config)
        self.config, self.results = self.checked.keys, results
        self.local_files = LocalFiles(results, find_rule)
        self.store = store or Freshness(results)
        self.code_versions = code_versions = CodeVersions(
            self.local_files.digests, self.store, settled, accepting=accepting
        )
        self.edits = code_versions.edits
        self.graph = Graph(self.local_files, self._find_output, code_versions)
        self.pipelines: dict[str, Pipeline] = {
            variant.name: Pipeline(variant, self.graph, lambda name: self.pipelines[name], PLANNERS)
            for variant in self.checked.variants
        }
        self.by_name = {
            name: each for each in self.pipelines.values() for name in each.variant.names
        }
        """The pipelines by any name that stands for one model."""
        self.steps: dict[str, Job] = {}
        for name in self.config.steps:
            self._step(name)
        for pipeline in self.pipelines.values():
            with errors_at(f"experiments.{pipeline.variant.experiment}"):
                pipeline.results  # noqa: B018 (builds the jobs)

    @classmethod
    def read(cls, paths: Iterable[Path], results: Path) -> "Plan":
        return cls(ConfigSource(list(paths)).read(), results)

    @cached_property
    def _by_target(self) -> dict[str, list[Pipeline]]:
        found = {"all": list(self.pipelines.values())}
        for name, pipeline in self.pipelines.items():
            for target in {name, pipeline.variant.experiment}:
                found.setdefault(target, []).append(pipeline)
        return found

    def of_targets(self, targets: Iterable[str]) -> list[Pipeline]:
        """The variants that these targets name. `all` names every one."""
        found = (pipeline for name in targets for pipeline in self._by_target.get(name, ()))
        return list(dict.fromkeys(found))

    def steps_of(self, targets: Iterable[str]) -> dict[str, Job]:
        names = set(targets)
        return {name: job for name, job in self.steps.items() if names & {"all", name}}

    def jobs_of(self, targets: Iterable[str]) -> list[Job]:
        """The jobs that must be fresh for these targets to be done."""
        names = list(targets)
        results = [job for pipeline in self.of_targets(names) for job in pipeline.results]
        return list(dict.fromkeys([*self.steps_of(names).values(), *results]))

    def requests(self, first: Iterable[Pipeline] = ()) -> dict[Job, dict[str, Any]]:
        """The resources that the config requests for each job. If several variants share a job, the
        earliest one decides, and those in `first` come before all others."""
        config = self.config
        requests: dict[Job, dict[str, Any]] = {}

        def ask(job: Job, name: str, own: Resources | None) -> None:
            if job not in requests:
                request = config.cluster.model_dump(include=set(Placement.model_fields))
                for asked in filter(None, (config.resources.get(name), own)):
                    request |= {key: getattr(asked, key) for key in asked.model_fields_set}
                requests[job] = request | {"is_local": name in config.cluster.local_steps}
                # A search that runs on the CPU would leave a GPU idle, so it gets none. But a
                # partition that was chosen for this step may require a GPU.
                has_own_partition = request["partition"] != config.cluster.partition
                if job.options.get("searches_on_cpu") and not has_own_partition:
                    requests[job].setdefault("gpus", 0)

        for name, job in self.steps.items():
            ask(job, name, config.steps[name].resources)
        pipelines = list(dict.fromkeys([*first, *self.pipelines.values()]))
        # Another experiment's jobs are among the ancestors if its output is read here.
        owned = [(pipeline, pipeline.own_jobs) for pipeline in pipelines]
        reached = [(pipeline, with_ancestors(pipeline.results)) for pipeline in pipelines]
        for pipeline, jobs in owned + reached:
            for job in jobs:
                ask(job, job.step, pipeline.variant.keys.resources.get(job.step))
        for job in self.graph.jobs.values():
            ask(job, job.step, None)
        return requests

    def warnings(self) -> list[str]:
        found = [
            f"experiments.{variant.experiment}: {warning}"
            for variant in self.checked.variants
            if variant.trains
            for warning in schedule_warnings(variant.settings.train.dropout_schedule)
        ]
        if not self.checked.targets:
            found.append("the config has no `experiments` or `steps`, so there is nothing to run")
        found += self.checked.experiments.warnings()
        return list(dict.fromkeys([*found, *self.local_files.missing.values()]))

    def _step(self, name: str) -> Job:
        if name not in self.config.steps:
            raise UserError(f"there is no step `{name}`. {did_you_mean(name, self.config.steps)}")
        if name not in self.steps:
            with errors_at(f"steps.{name}"), self.graph.building(f"the step {name}"):
                self.steps[name] = plan_own_step(self.graph, name, self.config.steps[name])
        return self.steps[name]

    def _find_output(self, file: File) -> tuple[Job, str]:
        if file.step:
            return self._step(file.step), file.output or "."
        if file.corpus:
            return self._exported_split(file.corpus, str(file.split)), EXPORT_FILE
        return self._output_of_experiment(str(file.experiment), str(file.output))

    def _exported_split(self, name: str, split: str) -> Job:
        corpora = self.checked.corpora
        if name not in corpora:
            raise UserError(f"there is no corpus `{name}`. {did_you_mean(name, corpora)}")
        export = Preparation("items", export_items, Settings())
        inputs = {"parsed.items": self.graph.parsed_split(corpora[name], split)}
        label = f"export {name}.{split}"
        job = self.graph.prepared(export, inputs, corpora[name], label)
        # For speech, the exported audio paths hold the job's address, so no other job can reuse
        # them.
        job.options["names_own_address"] = corpora[name].item.comes_as_file
        return job

    def _output_of_experiment(self, name: str, output: str) -> tuple[Job, str]:
        if name not in self.by_name:
            fault = (
                "sweeps, so name one variant" if name in self.config.experiments else "is unknown"
            )
            raise UserError(
                f"the experiment `{name}` {fault}. {did_you_mean(name, self.pipelines)}"
            )
        top, _, within = output.partition("/")
        split, _, suffix = output.rpartition(".")
        pipeline = self.by_name[name]
        with self.graph.building(f"the experiment {pipeline.variant.name}"):
            if top == "model" and within in ("", DECODE_FILE):
                return plan_with_decoding(pipeline), within or "."
            if top == "model":
                return pipeline.model, within
            if split in ("", "train"):
                raise UserError(
                    f"`{output}` is not an output of an experiment. Name a file of a decoded "
                    "split, such as `test.hyp`, or `model`."
                )
            if suffix == "scores":
                return pipeline.job(f"scored.{split}"), SCORES_FILE
            return pipeline.job(f"decoded.{split}"), suffix
