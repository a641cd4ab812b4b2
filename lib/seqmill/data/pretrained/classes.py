"""The classes that a pretrained classifier comes with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqmill.data.classes import ClassesJob, write_untrained_classes
from seqmill.data.corpora.tables.labels import plain_label
from seqmill.data.pretrained.folder import Pretrained
from seqmill.errors import UserError
from seqmill.wording import counted

HEAD = "ForSequenceClassification"


def name_classes(job: ClassesJob, inputs: Mapping[str, Path], out: Path) -> None:
    """The classes of a model that is used as it is: its own, unless the experiment renames them."""
    pretrained = Pretrained(inputs["pretrained"])
    if not pretrained.has_head(HEAD):
        raise UserError(
            f"{pretrained.name} has not been trained to classify. Fine-tune it with `train.epochs` "
            "above 0, or name a fine-tuned model."
        )
    own = class_names(pretrained.config)
    names = list(job.classes or own)
    if len(names) != len(own):
        raise UserError(
            f"`classes` has {counted(len(names), 'label')}, but with `epochs: 0` it must name each "
            f"of the model's {len(own)} outputs, in their order: {', '.join(own)}"
        )
    write_untrained_classes(out, names, "places" if job.classes else None)


def class_names(config: Any) -> list[str]:
    return [plain_label(str(config.id2label[index])) for index in range(config.num_labels)]
