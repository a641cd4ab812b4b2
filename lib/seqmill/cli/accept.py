"""`seqmill accept`."""

from datetime import datetime
from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, OverridesOption, project_of
from seqmill.engine.plan.acceptance import accept_edits
from seqmill.engine.store.sharing import writing_to
from seqmill.files.tsv import printable


def accept(
    experiments: Annotated[list[str], typer.Argument(help="Experiments or steps, or `all`.")],
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    plan = project_of(configfile, config).plan(*experiments, accepting=True)
    with writing_to(plan.results):
        accepted = accept_edits(plan, experiments)
    for job, folder, edits in accepted:
        ended = folder.finished_at()
        kept = "its progress"
        if ended:
            kept = f"the result of {datetime.fromtimestamp(ended):%d %b %H:%M}"
        print(printable(f"{job.label}: keeps {kept}, despite edits to {', '.join(edits)}"))
    files = {file for *_, edits in accepted for file in edits}
    kept_jobs = {job for job, *_ in accepted}
    others = [
        name
        for name in plan.config.experiments
        if any(files & {*job.edits} for job in {*plan.jobs_of([name])} - kept_jobs)
    ]
    if others:
        print(
            f"The same edits will run these again, unless you accept them too: {' '.join(others)}"
        )
    if not accepted:
        print("No result is out of date because of an edit to the code. See `seqmill status`.")
