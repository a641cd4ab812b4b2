"""Another toolkit's output, scored as an experiment's would be."""

from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.corpora.splits import ParsedSplit
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.files.lines import read_lines
from seqmill.reporting.comparison.systems import Scored, System
from seqmill.scoring.bootstrap import take_resamples
from seqmill.steps.task import Task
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
    lines = _in_order(path, [getattr(item, "id", None) for item in items], split)
    with TemporaryDirectory() as scratch:
        write_text(Path(scratch, "hyp"), "".join(line + "\n" for line in lines))
        scorer = task.family.score_outputs
        scores = scorer(items, Path(scratch), task.family_settings, task.assets, Path(scratch))
    scored = Scored.of([(scores, take_resamples(scores))], like.scored[split].test_set, len(items))
    return System(str(path), scored={split: scored})


def _in_order(path: Path, ids: list[str | None], split: str) -> list[str]:
    lines = [line.strip() for line in read_lines(path, keep_blank_end=True)]
    while len(lines) > len(ids) and not lines[-1]:
        lines.pop()
    if len(lines) != len(ids):
        raise UserError(
            f"{path} has {len(lines):,} lines, but the split `{split}` has {len(ids):,} items. "
            "It must be the output for that split, with one line for each."
        )
    by_id = {words[0]: " ".join(words[1:]) for line in lines if (words := line.split())}
    return [by_id[str(name)] for name in ids] if by_id.keys() == set(ids) else lines
