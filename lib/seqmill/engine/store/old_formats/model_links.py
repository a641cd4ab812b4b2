"""The links to model folders that releases up to 0.2.0 made."""

from pathlib import Path
from typing import Any

from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder


def decoding_beside(model: Path) -> dict[str, Any] | None:
    """If `results/experiments/<name>/model` links to a package job's own result, as it always did
    up to release 0.2.0, the sections with which the outputs beside it were decoded."""
    if model.is_symlink() and JobFolder.holding(model):
        for job in filter(None, map(JobFolder.holding, model.parent.glob("*.hyp"))):
            spec = job.last_spec()
            if spec and job.sibling(spec.inputs.get("model", "")) == JobFolder.holding(model):
                return JobContext(job, spec).settings["sections"]
    return None
