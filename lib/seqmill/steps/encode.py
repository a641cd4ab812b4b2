"""Turn one parsed split into memory-mapped examples."""

from seqmill.corpora.splits import ParsedSplit
from seqmill.encoded.dataset import write_dataset
from seqmill.progress import with_progress
from seqmill.steps.task import Task


def run(task: Task) -> None:
    items = ParsedSplit(task.inputs["parsed"], task.family.item)
    examples = task.family.encode_items(iter(items), task.family_settings, task.assets)
    write_dataset(with_progress(examples, len(items), "items"), task.out)
