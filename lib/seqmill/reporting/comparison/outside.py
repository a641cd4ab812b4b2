"""Another toolkit's output, scored as an experiment's would be."""

from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.corpora.splits import ParsedSplit
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.reporting.comparison.systems import Scored, System
from seqmill.scoring.bootstrap import take_resamples
from seqmill.scoring.transcripts import outputs_in_order
from seqmill.step import Task
from seqmill.steps.score import score_split
from seqmill.store.freshness import Freshness


def outside_system(path: Path, like: System, split: str, store: Freshness) -> System:
    """`path` has one line per item of the split: in order, or each behind its item's id."""
    job = like.pipelines[0].scored[split]
    folder = store.folder(job.address)
    task = Task(folder, folder.spec())
    if not task.family.scores_lines:
        raise UserError(
            f"the family `{task.family.name}` is not scored by its lines of output, so {path} "
            "cannot be compared with it"
        )
    if not store.is_fresh(job.inputs["parsed"].address):
        raise UserError(
            f"the references of `{split}` were purged. Rebuild them with `snakemake "
            f"{like.pipelines[0].variant.experiment} -R score`."
        )
    items = ParsedSplit(task.inputs["parsed"], task.family.item)
    lines = outputs_in_order(path, [getattr(item, "id", None) for item in items], split)
    with TemporaryDirectory() as scratch:
        write_text(Path(scratch, "hyp"), "".join(line + "\n" for line in lines))
        scores = score_split(task, items, Path(scratch), Path(scratch))
    seeds = [(scores, take_resamples(scores))]
    scored = Scored.of(seeds, like.scored[split].test_set, len(items), task.family)
    return System(str(path), scored={split: scored})
