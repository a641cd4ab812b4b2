"""Another toolkit's output, scored as an experiment's would be."""

from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.engine.steps.score import score_split
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.results.compare.items import items_of
from seqmill.results.compare.systems import OutsideOutput, Scored, System
from seqmill.results.scorers import scoring_job
from seqmill.scoring.bootstrap import statistics_behind, take_resamples
from seqmill.scoring.transcripts import outputs_in_order

SPLIT_PLACEHOLDER = "{split}"


def path_for_split(pattern: str, split: str) -> Path:
    return Path(pattern.replace(SPLIT_PLACEHOLDER, split))


def score_outside(system: System, like: System, split: str, store: Freshness) -> None:
    """Score the file that `system` is named after by the settings of `like`, and add the result
    to `system`. The file has one line per item: in order, or each after its item's id."""
    path, job = path_for_split(system.name, split), scoring_job(like.pipelines[0], split, store)
    if not job.family.task.scores_lines:
        raise UserError(
            f"{job.family.task.name} is not scored by its lines of output, so {path} cannot be "
            f"compared with `{like.name}`"
        )
    items = items_of(like.pipelines[0], split, store)
    lines = outputs_in_order(path, [getattr(item, "id", None) for item in items], split)
    with TemporaryDirectory() as scratch:
        write_text(Path(scratch, "hyp"), "".join(line + "\n" for line in lines))
        scores = score_split(job, items, Path(scratch), Path(scratch))
    resamples, test_set = take_resamples(scores), like.scored[split].test_set
    variant = like.pipelines[0].variant
    system.scored[split] = Scored.of([(scores, resamples)], test_set, len(items), variant)
    system.outside[split] = OutsideOutput(lines, statistics_behind(resamples, len(items)))
