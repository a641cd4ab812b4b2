"""Turn one parsed split into memory-mapped examples."""

from seqmill.corpora.splits import ParsedSplit
from seqmill.steps.task import Task
from seqmill.training.dataset import write_dataset
from seqmill.training.progress import with_progress


def run(task: Task) -> None:
    items = ParsedSplit(task.inputs["parsed"], task.family.item)
    examples = task.family.part("encoder")(iter(items), task.family_settings, task.assets)
    write_dataset(with_progress(examples, len(items), "items"), task.out)
