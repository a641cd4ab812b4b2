"""Predicts whether a job that must run will compute, or will reuse a finished job's result."""

from collections import defaultdict
from collections.abc import Collection
from enum import IntEnum
from functools import cache

from seqmill.engine.plan.jobs.code_versions import sources_of
from seqmill.engine.plan.schedule import record_is_accepted, reuse_of
from seqmill.engine.steps import STEPS
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, JobSpec, hash_of
from seqmill.engine.store.provenance import Edits

# These steps may produce the same data from other files or settings. That is known only after they
# have run.
DATA_STEPS = ("download", "step", "parse")


class Prediction(IntEnum):
    COMPUTES = 0
    DEPENDS = 1
    """The job computes only if its input data turns out to differ from a finished job's."""
    REUSES = 2


class Forecast:
    def __init__(self, store: Freshness, forced: Collection[str] = ()) -> None:
        """`forced` holds the addresses of the jobs that `-R` has yet to redo."""
        self._store, self._forced = store, forced
        self._edits = Edits(store.results)
        self.spec_at = cache(lambda address: store.folder(address).last_spec())
        self.finished = cache(self._list_finished)
        self._by_settings = cache(self._group_by_settings)
        self.of = cache(self._find_prediction)
        self._is_settled = cache(self._has_final_digest)
        self._compare = cache(self._compare_with)

    def is_forced(self, job: Job) -> bool:
        return job.address in self._forced

    def edits_since(self, job: Job, address: str) -> list[str]:
        """The edits to the job's code and opened files since the job at that address finished."""
        record = self._store.record(address)
        if record is None or address == job.address:
            return []
        return self._edits.in_folder(self._store.folder(address), record, sources_of(job))

    def _find_prediction(self, job: Job) -> Prediction:
        if self.is_forced(job):
            return Prediction.COMPUTES
        if all(map(self._is_settled, job.inputs.values())) and reuse_of(job, self._store):
            return Prediction.REUSES
        alike = self._by_settings(job.step)[_settings_key(JobSpec.of(job, {}))]
        predictions = [
            self._compare(job, address)
            for address in alike
            if (STEPS[job.step].reusable or address == job.address)
            and self._store.is_whole(address)
            and not self._store.is_suspect(address)
            and (address != job.address or record_is_accepted(job, self._store))
        ]
        return max(predictions, default=Prediction.COMPUTES)

    def _list_finished(self, step: str) -> dict[str, JobSpec]:
        """The specs of the step's finished jobs by address, newest first."""
        folders = JobFolder.all_in(self._store.results, step)
        return {
            folder.address: spec
            for folder in sorted(folders, key=lambda each: -each.finished_at())
            if self._store.record(folder.address) and (spec := self.spec_at(folder.address))
        }

    def _group_by_settings(self, step: str) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for address, spec in self.finished(step).items():
            groups[_settings_key(spec)].append(address)
        return groups

    def _has_final_digest(self, job: Job) -> bool:
        store = self._store
        return (
            not self.is_forced(job)
            and store.record(job.address) is not None
            and store.is_consistent(job.address)
            and record_is_accepted(job, store)
            and (job.step != "train" or store.is_whole(job.address))
            and all(self._is_settled(each) or self._is_gone(each) for each in job.inputs.values())
        )

    def _is_gone(self, job: Job) -> bool:
        return not self.is_forced(job) and self._store.record(job.address) is None

    def _compare_with(self, job: Job, address: str) -> Prediction:
        """Whether the job will read the same data as the finished job at that address did."""
        spec, record = self.spec_at(address), self._store.record(address)
        if not (spec and record) or _settings_key(spec) != _settings_key(JobSpec.of(job, {})):
            return Prediction.COMPUTES
        if self.edits_since(job, address):
            return Prediction.COMPUTES
        predictions = [
            self._predict_digest(earlier, spec.inputs[role], record.read.get(spec.inputs[role]))
            for role, earlier in job.inputs.items()
        ]
        return min(predictions, default=Prediction.REUSES)

    def _predict_digest(self, job: Job, old_address: str, digest: str | None) -> Prediction:
        """Predict whether the job's result will have `digest`, as the job at `old_address` once
        had."""
        if self._is_settled(job) and (record := self._store.record(job.address)):
            return Prediction.REUSES if record.digest == digest else Prediction.COMPUTES
        # A training's digest covers its timings, so no two runs have the same one.
        if job.step == "train":
            return min(self.of(job), self._compare(job, old_address))
        if job.step in DATA_STEPS or self.is_forced(job) or self.edits_since(job, old_address):
            return Prediction.DEPENDS
        return self._compare(job, old_address)


def _settings_key(spec: JobSpec) -> str:
    files = {role: file.get("digest") for role, file in spec.files.items()}
    return hash_of([spec.versions, spec.settings, sorted(spec.inputs), files])
