"""For `seqmill accept`: lets stored results hold for code that has been edited since."""

from seqmill.engine.plan.jobs.code_versions import sources_of
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import last_used
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job, with_ancestors
from seqmill.engine.store.provenance import note_provenance, provenances_of


def accept_edits(plan: Plan, targets: list[str]) -> list[tuple[Job, JobFolder, list[str]]]:
    """Returns each job, the folder that it keeps, and the edited files.
    The plan must be made with `accepting`."""
    accepted = []
    before = [plan.store.folder(address) for address in sorted(last_used(plan.results))]
    for job in with_ancestors(plan.jobs_of(targets)):
        own = plan.store.folder(job.address)
        # An edit to a step or a format gives all later jobs new hashes. If the data comes out the
        # same, they take their predecessors' results, provided that those hold for the new code.
        folders = [own] if _attempt_in(own) else [each for each in before if _precedes(each, job)]
        for folder in folders:
            provenances, sources = provenances_of(folder, folder.record()), sources_of(job)
            if (attempt := _attempt_in(folder)) and (
                edits := plan.edits.fewest(provenances, sources)
            ):
                note_provenance(folder, attempt, plan.edits.as_now(provenances[0], sources))
                accepted.append((job, folder, edits))
    return accepted


def _attempt_in(folder: JobFolder) -> str | None:
    """The id of the attempt that made the folder's result, or else of its unfinished one."""
    record = folder.record()
    return record.attempt if record else (folder.attempt() or {}).get("id")


def _precedes(folder: JobFolder, job: Job) -> bool:
    spec = folder.last_spec() if folder.step == job.step != "step" else None
    return bool(spec and spec.label == job.label and spec.settings == job.settings)
