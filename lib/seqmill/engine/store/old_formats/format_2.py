"""What releases up to 0.2.0 stored in another way than today, or did not store."""

from pathlib import Path
from typing import Any

from seqmill.data.corpora import FORMATS
from seqmill.data.part import reference_to
from seqmill.engine.store.code.fingerprints import source_files
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.listings import Listing
from seqmill.engine.store.opened.files import is_written_by_a_job
from seqmill.engine.store.opened.mentions import files_mentioned
from seqmill.errors import UserError

NOT_WATCHED_BY = ("0.1.0", "0.2.0")
"""The releases that did not note which files a job opened."""
OLD_STEPS, OLD_FORMATS = "seqmill.steps.", "seqmill.corpora."
"""Where the modules were that an old job.json names."""


def stored_listing(stored: dict[str, Any]) -> Listing:
    name = stored["settings_class"]
    if name.startswith(OLD_FORMATS):
        by_class = {each.__name__: reference_to(each) for each in FORMATS.values()}
        name = by_class[name.partition(":")[2]]
    return Listing(name, stored["settings"])


def check_can_run(spec: JobSpec) -> None:
    if any(module.startswith(OLD_STEPS) for module in spec.modules):
        raise UserError(
            "an earlier release of seqmill planned this job. Run its experiment with `snakemake`, "
            f"and add `-R {spec.config_name}` to redo a finished job."
        )


def files_probably_read(
    results: Path, modules: tuple[str, ...], scripts: tuple[Path, ...]
) -> list[Path]:
    """A guess from the job's code, for the releases of NOT_WATCHED_BY."""
    own = list(source_files(modules).values())
    mentioned = [*files_mentioned(own, only_read=True), *files_mentioned(scripts)]
    return [
        path for path in mentioned if path not in own and not is_written_by_a_job(results, path)
    ]


def decoding_beside(model: Path) -> dict[str, Any] | None:
    """If `results/experiments/<name>/model` links to a package job's own result, as it always did
    up to release 0.2.0, the sections with which the outputs beside it were decoded."""
    if model.is_symlink() and JobFolder.holding(model):
        for job in filter(None, map(JobFolder.holding, model.parent.glob("*.hyp"))):
            spec = job.last_spec()
            if spec and job.sibling(spec.inputs.get("model", "")) == JobFolder.holding(model):
                return JobContext(job, spec).settings["sections"]
    return None
