"""What planning reads from finished jobs: a study's next trials, and the best of a study or sweep.

Trial n is chosen, and pruned, by the outcomes of the trials up to n - `parallel` and no others. So
a study is the same however many jobs run at once, and in whatever order they finish.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from seqmill.data.corpora.splits import KEYS
from seqmill.data.part import Preparation
from seqmill.engine.plan.config.experiments import Experiments, Study
from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.jobs.graph import Graph
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.training.trials import (
    Outcome,
    State,
    SuggestionJob,
    read_suggestion,
    suggest_trial,
)


class UndecidedError(Exception):
    """Something cannot be planned until these jobs of a study or a sweep have run."""

    def __init__(self, search: str, jobs: list[Job]) -> None:
        self.search, self.jobs = search, jobs

    def explain(self, name: str) -> str:
        return f"`{name}` is not yet known, as it depends on the results of `{self.search}`"


@dataclass
class Trial:
    number: int
    suggestion: Job
    values: dict[str, Any] | None = None
    pipeline: Pipeline | None = None
    outcome: Outcome | None = None

    @property
    def jobs(self) -> list[Job]:
        return [self.suggestion, *([self.pipeline.weights] if self.pipeline else [])]

    @property
    def cost(self) -> float | None:
        return self.outcome.cost if self.outcome else None

    @property
    def state(self) -> str:
        return self.outcome.state if self.outcome else "unfinished"

    @property
    def score(self) -> float | None:
        """`cost` as the dev score that it stands for."""
        return None if self.cost is None else self._sign * self.cost

    @property
    def dev_scores(self) -> list[float]:
        return [self._sign * cost for cost in self.outcome.costs] if self.outcome else []

    @property
    def _sign(self) -> int:
        return -1 if self.outcome and self.outcome.is_negated else 1


class Searches:
    def __init__(
        self,
        experiments: Experiments,
        pipeline_of: Callable[[Variant], Pipeline],
        graph: Graph,
        store: Freshness,
    ) -> None:
        self.experiments = experiments.decided_by(self)
        self._pipeline_of, self._graph, self._store = pipeline_of, graph, store
        self.trials: dict[str, list[Trial]] = {}
        """For each study, the trials that have been reached so far."""
        self.read: dict[str, list[Job]] = defaultdict(list)
        """For each study or sweep, the jobs on whose results something was decided."""

    def finished_trials(self, name: str) -> list[Variant]:
        if name not in self.trials:
            self.trials[name] = self._reached_trials(name, self.experiments.study(name))
        trials = self.trials[name]
        if unfinished := [trial.jobs[-1] for trial in trials if not trial.outcome]:
            raise UndecidedError(name, unfinished)
        return [trial.pipeline.variant for trial in trials if trial.pipeline]

    def _reached_trials(self, name: str, study: Study) -> list[Trial]:
        trials, history = list[Trial](), list[Any]()
        for number in range(1, study.keys.count + 1):
            if number > study.keys.parallel:
                if not (outcome := (known := trials[len(history)]).outcome):
                    break
                history.append((known.values, outcome.costs, outcome.cost))
            job = SuggestionJob(
                space=study.space, seed=study.keys.seed, number=number, history=history
            )
            choosing = Preparation("trial", suggest_trial, job, reads=())
            label = f"choose {name}/trial={number}"
            trial = Trial(number, self._graph.prepared(choosing, {}, study.corner.family, label))
            trial.suggestion.options["is_light"] = True
            self._read_trial(study, trial)
            trials.append(trial)
            self.read[name] += trial.jobs
        return trials

    def _read_trial(self, study: Study, trial: Trial) -> None:
        store = self._store
        if not store.is_fresh(trial.suggestion.address):
            return
        values = read_suggestion(store.folder(trial.suggestion.address).out)["values"]
        trial.values = {key: values[key] for key in study.space}
        try:
            variant = study.variant_of(trial.number, trial.values)
        except UserError as error:
            trial.outcome = Outcome(State.INVALID, reason=str(error))
            return
        trial.pipeline = pipeline = self._pipeline_of(variant)
        pipeline.suggestion = trial.suggestion
        if store.is_fresh(pipeline.weights.address):
            trial.outcome = pipeline.outcome = Outcome.read(
                store.folder(pipeline.weights.address).out
            )

    def best_so_far(self, name: str) -> Trial | None:
        complete = (trial for trial in self.trials.get(name, ()) if trial.cost is not None)
        return min(complete, key=lambda trial: trial.cost or 0, default=None)

    def warnings(self) -> list[str]:
        ended = (name for name, trials in self.trials.items() if all(t.outcome for t in trials))
        return [self._explain_failure(name) for name in ended if not self.best_so_far(name)]

    def _explain_failure(self, name: str) -> str:
        first = self.trials[name][0].outcome
        return (
            f"`{name}` has no best trial, as none is complete. The first one failed thus: "
            f"{first and first.reason}"
        )

    def best(self, name: str) -> Variant:
        """With several seeds, the first of those whose mean is best. Ties go to the earlier."""
        variants = self.experiments.variants(name)
        if name in self.trials:
            if not ((trial := self.best_so_far(name)) and trial.pipeline):
                raise UserError(self._explain_failure(name))
            complete = (each.pipeline for each in self.trials[name] if each.cost is not None)
            self._check_same_dev(name, filter(None, complete))
            return trial.pipeline.variant
        pipelines = list(map(self._pipeline_of, variants))
        self.read[name] = jobs = [job for each in pipelines for job in self._dev_scores(each)]
        if unfinished := [job for job in jobs if not self._store.is_fresh(job.address)]:
            raise UndecidedError(name, unfinished)
        self._check_same_dev(name, pipelines)
        costs, kinds = defaultdict[str, list[float]](list), set()
        for pipeline in pipelines:
            scored = [dev_score(job, pipeline, self._store) for job in self._dev_scores(pipeline)]
            costs[pipeline.variant.name_without_seed] += [cost for _, _, cost in scored]
            kinds.add(tuple(metric for metric, *_ in scored))
        if len(kinds) > 1:
            raise UserError(f"`{name}` has no best, as its variants have different metrics")
        winner = min(costs, key=lambda each: fmean(costs[each]))
        return next(each for each in variants if each.name_without_seed == winner)

    def _check_same_dev(self, name: str, pipelines: Iterable[Pipeline]) -> None:
        """A step that is swept may write `dev`, which shows only in the parsed items."""

        def items_of(pipeline: Pipeline) -> str:
            jobs = pipeline.jobs_as("parsed", "parsed.dev").values()
            records = filter(None, (self._store.record(job.address) for job in jobs))
            return str([record.wrote.get(KEYS) for record in records])

        if len(set(map(items_of, pipelines))) > 1:
            raise UserError(f"`{name}` has no best, as its variants have different `dev` items")

    def _dev_scores(self, pipeline: Pipeline) -> list[Job]:
        return list(pipeline.jobs_as("scored", "scored.dev").values())


def dev_score(scored: Job, pipeline: Pipeline, store: Freshness) -> tuple[str, float, float]:
    """The metric by which systems are ranked, its value, and that negated if higher is better."""
    metric, score = next(iter(read_json(store.folder(scored.address).out / SCORES_FILE).items()))
    is_error = score.get("lower_is_better", pipeline.variant.family.is_lower_better(metric))
    return metric, score["value"], score["value"] if is_error else -score["value"]
