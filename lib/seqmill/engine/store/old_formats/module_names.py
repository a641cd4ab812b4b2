"""The job.json of releases up to 0.2.0 names modules of seqmill that have since moved."""

from typing import Any

from seqmill.data.corpora import FORMATS
from seqmill.data.part import reference_to
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.listings import Listing
from seqmill.errors import UserError

OLD_STEPS, OLD_FORMATS = "seqmill.steps.", "seqmill.corpora."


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
