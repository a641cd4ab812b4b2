"""One `snakemake` command in its main process: plan, schedule, place specs, show results."""

import atexit
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from seqmill.errors import UserError
from seqmill.plan.listings import awaited_digests
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.plan.registry import register_config
from seqmill.plan.resources import Site, grant
from seqmill.plan.schedule import code_changes, is_fresh, must_run
from seqmill.reporting.links import link_results
from seqmill.reporting.report import update_report
from seqmill.reporting.runs import announce_run, pending_runs
from seqmill.reporting.table import print_scores
from seqmill.runner import slurm
from seqmill.runner.gpus import local_gpus
from seqmill.steps import STEPS
from seqmill.store.code import remembered_fingerprints
from seqmill.store.folder import JobFolder
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job, JobSpec, with_ancestors
from seqmill.workflow.cluster import Executor
from seqmill.workflow.engine import Engine, ancient, exit_with
from seqmill.workflow.invocation import Invocation
from seqmill.workflow.join import JOINED, jobs_under_way
from seqmill.workflow.restart import Restart
from seqmill.workflow.rules import RuleSupport


def open_main_session(workflow: Any) -> "Session":
    try:
        return Session(Engine(workflow))
    except UserError as error:
        exit_with(str(error))


def say(message: str) -> None:
    print(f"seqmill: {message}", file=sys.stderr, flush=True)


class Session(RuleSupport):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine, self._restart = engine, Restart()
        self._config_files = engine.take_config_files()
        self._plan = Plan.read(self._config_files, self.results, engine.config_overrides)
        self._invocation = Invocation(self.results)
        self._store = Freshness(self.results)
        self._joined: set[Job] = set()
        self._fresh: set[Job] = set()
        self._gpus = len(local_gpus())
        engine.limit_gpus(self._gpus)
        self.targets = list(self._plan.config.experiments)
        self.local_steps = self._plan.config.cluster.local_steps

    # Snakemake calls these while it builds its graph.

    def target(self, name: str) -> Callable[[Any], list[str]]:
        def inputs(wildcards: Any) -> list[str]:
            results = [job for each in self._plan.of_targets([name]) for job in each.results]
            markers = self._markers(self._digests or with_ancestors(results))
            if self._needs_sync:
                markers.append(str(self._invocation.sync_marker))
            return markers

        return inputs

    def inputs(self, wildcards: Any) -> list[str]:
        job = self._plan.graph.jobs[wildcards.hash]
        needed = list(job.inputs.values())
        if job not in self._scheduled:  # Rebuilding what it once read is no reason to run it.
            needed = [earlier for earlier in needed if earlier not in self._scheduled]
        return self._markers(needed)

    def everything_scheduled(self, wildcards: Any) -> list[str]:
        return self._markers(list(self._scheduled))

    def label(self, wildcards: Any) -> str:
        return self._plan.graph.jobs[wildcards.hash].label

    def granted(self, job_hash: str) -> dict[str, Any]:
        return self._grants[self._plan.graph.jobs[job_hash]]

    def _markers(self, jobs: list[Job]) -> list[str]:
        """The files by which Snakemake waits for those of the jobs that must run. Fresh ones are
        named too, where they are marked, so that `--dag` shows the whole pipeline."""
        scheduled = self._scheduled
        return [
            str(self._marker_of(job)) if job in scheduled else ancient(self._marker_of(job))
            for job in jobs
            if job in scheduled or job in self._marked
        ]

    def _marker_of(self, job: Job) -> Path:
        folder = self._folder(job)
        return folder.path / JOINED if job in self._joined else folder.done

    def _folder(self, job: Job) -> JobFolder:
        return self._store.folder(job.address)

    # The schedule. Targets and forced rules are known only after parsing, so it is made on demand.

    @cached_property
    def _digests(self) -> list[Job]:
        """While there are any, only they run, and then the command starts over."""
        targeted = self._plan.of_targets(self._engine.targets)
        return awaited_digests(job for each in targeted for job in each.results)

    @cached_property
    def _pipelines(self) -> list[Pipeline]:
        return [] if self._digests else self._plan.of_targets(self._engine.targets)

    @cached_property
    def _wanted(self) -> list[Job]:
        jobs = self._plan.graph.jobs
        named = [jobs.get(Path(target).parent.name) for target in self._engine.targets]
        results = [job for each in self._pipelines for job in each.results]
        return self._digests or [*filter(None, named), *results]

    @cached_property
    def _forced(self) -> set[Job]:
        reached = with_ancestors(self._wanted)
        return {job for job in reached if self._engine.is_forced(job.step, self._folder(job).done)}

    @cached_property
    def _scheduled(self) -> dict[Job, None]:
        try:
            return dict.fromkeys(self._schedule())
        except (UserError, OSError) as error:
            exit_with(str(error))

    def _schedule(self) -> list[Job]:
        engine, store, reached = self._engine, self._store, with_ancestors(self._wanted)
        if misplaced := sorted(engine.forced_names & {"all", *self.targets}):
            raise UserError(
                f"`-R` takes all the words after it for steps to redo, `{misplaced[0]}` too. "
                f"Name the target first, as in `snakemake {misplaced[0]} -R decode`."
            )
        if engine.executes:  # Before anything is found fresh, so that no `gc` then deletes it.
            self.results.resolve().mkdir(parents=True, exist_ok=True)  # It may be a link.
            register_config(self._plan, self._config_files, engine.config_overrides)
        if engine.on_slurm:
            slurm.check_installed()
            engine.use_executor(Executor)
            self._joined = jobs_under_way({job: self._folder(job) for job in reached})
        scheduled = must_run(self._wanted, self._forced | self._joined, store)
        left_alone = set(reached) - set(scheduled)
        self._fresh = {job for job in left_alone if is_fresh(job, store)}
        for warning in self._plan.warnings():
            say(f"warning: {warning}")
        if self._digests:
            say("a job must first read the audio. All other jobs are planned when it is done.")
        self._announce_code_changes([job for job in reached if job in left_alone])
        if engine.executes:
            self._begin(scheduled)
        else:
            engine.pretend_missing(self._folder(job).done for job in scheduled)
        return scheduled

    @cached_property
    def _marked(self) -> set[Job]:
        """Fresh jobs that Snakemake may see without wanting to start them."""
        shown = self._fresh
        if self._engine.executes:  # Each costs a millisecond, and one marks a target as finished.
            targets = (self._plan.of_targets([name])[:1] for name in self._engine.targets)
            shown = shown & {pipeline.weights for first in targets for pipeline in first}
        return {job for job in shown if self._folder(job).done.exists()}

    def _announce_code_changes(self, finished: list[Job]) -> None:
        with remembered_fingerprints(self.results, save=self._engine.executes):
            changes = code_changes(finished, self._store)
        if changes:
            lines = [f"  {step}: {', '.join(sorted(modules))}" for step, modules in changes.items()]
            say(
                "the code has changed since some results were made:\n" + "\n".join(lines) + "\n"
                "  They are kept. `-R <step>`, as in `-R train`, computes them again, and a new "
                "`revision` in an experiment trains beside the old result."
            )

    def _begin(self, scheduled: list[Job]) -> None:
        """Markers, links and tracking come to reflect this plan."""
        self._plan.graph.digests.save()
        for job in self._plan.graph.jobs.values():
            done = self._folder(job).done
            if job in self._fresh:
                if not done.exists():
                    done.touch()
            elif not is_fresh(job, self._store):
                done.unlink(missing_ok=True)
        for job in scheduled:
            self._marker_of(job).unlink(missing_ok=True)
        link_results(self._plan, self._store, claim=True)
        if self._plan.config.tracking.enabled:
            for pipeline in self._pipelines:
                has_work = not self._fresh.issuperset(pipeline.results)
                announce_run(pipeline, self._plan, has_work)
        atexit.register(self._end, has_work=bool(scheduled))

    @cached_property
    def _needs_sync(self) -> bool:
        if not self._plan.config.tracking.enabled or self._digests:
            return False
        return bool(
            self._scheduled
            or self._engine.is_forced("track")
            or pending_runs(self.results, self._store)
        )

    @cached_property
    def _grants(self) -> dict[Job, dict[str, Any]]:
        engine, cluster = self._engine, self._plan.config.cluster
        site = Site(
            frozenset(STEPS.keys() - set(self.local_steps) if engine.on_cluster else ()),
            engine.cores,
            self._gpus,
            trainings=sum(job.step == "train" for job in with_ancestors(self._wanted)),
            grace_s=cluster.grace,
        )
        requests = self._plan.requests([*self._pipelines, *self._plan.pipelines.values()])
        return {job: grant(job.step, request, site) for job, request in requests.items()}

    # Execution.

    def start(self) -> None:
        """Place a spec for each job that Snakemake is about to start."""
        if not self._engine.executes:
            return
        invocation, outputs = self._invocation, self._engine.outputs_to_make()
        specs = {
            self._folder(job): JobSpec.of(
                job, self._grants[job], forced_by=invocation.id if job in self._forced else None
            )
            for job in with_ancestors(self._wanted)
            if self._folder(job).done in outputs
        }
        for job in self._joined:
            say(f"`{job.label}` is already on the cluster, so this run waits for it")
        try:
            invocation.start(specs, joined=[self._folder(job) for job in self._joined])
        except (UserError, OSError) as error:
            exit_with(str(error))
        self._engine.explain_failures(invocation.explain_failure)
        if self._needs_sync and self._scheduled:
            invocation.follow_with_tracking(self._plan.config.tracking.every)

    def _end(self, has_work: bool) -> None:
        self._invocation.end(self._engine.on_slurm)
        store = Freshness(self.results) if has_work else self._store
        if self._digests and all(store.is_fresh(job.address) for job in self._digests):
            self._restart.now()
        if not has_work or link_results(self._plan, store, claim=False):
            try:
                update_report(self._plan, store)
            except (UserError, OSError) as error:
                say(f"warning: the report was not written: {error}")
        print_scores(self._pipelines, self._plan, store)
        for report in self._invocation.reports_to_repeat():
            say(report)
        if outdated := [job for job in self._wanted if not store.is_consistent(job.address)]:
            say(f"`{outdated[0].label}` is out of date and left out. Run the command again.")
