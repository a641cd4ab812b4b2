"""Refuses splits that hold the same data: `train` and any other, or `dev` and a test set.

Planning sees a part that two splits share. Any other copy shows only in the parsed items, so the
jobs that train and score are told to look for it (see `runner/separation.py`).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations, product
from pathlib import Path

from seqmill.data.corpora.format import Format
from seqmill.engine.plan.config.corpora import Split
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.runner.separation import KEPT_APART, same_data_error
from seqmill.engine.store.context import FILE_ROLE
from seqmill.engine.store.job import Job
from seqmill.files.streams import list_files
from seqmill.settings import File, detach_files


def keep_splits_apart(plan: Plan) -> None:
    readers = defaultdict(list)
    for pipeline in plan.pipelines.values():
        for member in pipeline.variant.corpus.members or [pipeline.variant.corpus]:
            readers[pipeline.variant.scope, member.name].append(pipeline)
    for scope, graph in plan.graphs.items():
        for name, corpus in scope.corpora.items():
            for splits in corpus.splits_to_keep_apart():
                if all((name, split) in graph.parsed for split in splits):
                    pair = {split: graph.parsed[name, split] for split in splits}
                    _refuse_shared_part(plan, name, pair, [corpus.splits[s] for s in splits])
                    _tell_jobs(readers[scope, name], name, pair)
    mixtures = defaultdict(list)
    for pipeline in plan.pipelines.values():
        if pipeline.variant.corpus.members and pipeline.variant.trains:
            mixtures[pipeline.variant.scope, pipeline.variant.corpus.name].append(pipeline)
    for pipelines in mixtures.values():
        _keep_members_apart(plan, pipelines)


def _keep_members_apart(plan: Plan, pipelines: list[Pipeline]) -> None:
    """One member's `train` from the others' test sets, for pipelines on the same mixture. A
    training is not told, as there may be thousands of such pairs."""
    first = pipelines[0]
    for learned, other, test in first.variant.corpus.members_to_keep_apart():
        train = f"{learned.name}.train"
        pair = {train: first.job(f"parsed.{train}"), test: first.job(f"parsed.{other.name}.{test}")}
        _refuse_shared_part(plan, other.name, pair, [learned.splits["train"], other.splits[test]])
        _tell_jobs(pipelines, other.name, pair, trainings=False)


def _tell_jobs(
    pipelines: list[Pipeline], corpus: str, pair: Mapping[str, Job], *, trainings: bool = True
) -> None:
    note = [corpus, {split: job.address for split, job in pair.items()}]
    for pipeline in pipelines:
        jobs = [job for job in pipeline.scored.values() if job.inputs["parsed"] in pair.values()]
        for job in (*jobs, *([pipeline.weights] if trainings and pipeline.variant.trains else [])):
            if note not in (notes := job.options.setdefault(KEPT_APART, [])):
                notes.append(note)


def _refuse_shared_part(
    plan: Plan, corpus: str, pair: Mapping[str, Job], splits: list[Split]
) -> None:
    first, second = (
        [_PlannedPart(job, index, *part) for index, part in enumerate(split.parts)]
        for split, job in zip(splits, pair.values(), strict=True)
    )
    for parts in product(first, second):
        for inner, outer in permutations(parts):
            if inner.is_within(outer, plan):
                fault = f"`{inner.name}` is in both"
                if inner.name != outer.name:
                    fault = f"all of `{inner.name}` is also in `{outer.name}`"
                raise same_data_error(corpus, *pair, fault=fault)


class _PlannedPart:
    def __init__(self, job: Job, index: int, format_name: str, part: Format) -> None:
        self._job, self._prefix = job, f"{index}."
        plain, self._files = detach_files(part)
        # Other settings, such as `speakers` or `subset`, may select other items of the same files.
        selection = {key: value for key, value in plain.items() if key not in ("filters", "repeat")}
        self._reading = format_name, selection
        self.name = next(map(_name_of, self._files.values()), format_name)

    def is_within(self, outer: "_PlannedPart", plan: Plan) -> bool:
        """Whether `outer` is read in the same way, and holds each of this part's files."""
        return self._reading == outer._reading and all(
            self._content(role) == outer._content(role)
            or (self._is_one_file(role) and self._content(role) in outer._members(role, plan))
            for role in self._files
        )

    def _content(self, role: str) -> object:
        if self._files[role].is_output:  # It may be yet to be written.
            return self._files[role]
        local = self._job.files.get(self._prefix + role)
        return local.digest if local else self._job.inputs[FILE_ROLE + self._prefix + role].hash

    def _is_one_file(self, role: str) -> bool:
        local = self._job.files.get(self._prefix + role)
        return local is not None and Path(local.path).is_file()

    def _members(self, role: str, plan: Plan) -> Iterator[object]:
        """The digests of the files of a local folder or pattern."""
        local = self._job.files.get(self._prefix + role)
        if local and not (local.listing or local.missing or self._files[role].is_output):
            yield from map(plan.local_files.digests.of, list_files(Path(local.path)))


def _name_of(file: File) -> str:
    names = (file.member, file.path, file.url, file.pypi, file.hf, file.output, file.step)
    return next(filter(None, names), f"{file.corpus}.{file.split}")
