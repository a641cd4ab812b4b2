"""The class of a sentence, and of each of its phrases, scored by accuracy."""

from typing import Any

from seqmill.data.classes import CLASSES_SERVE, ClassesJob, count_classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.part import Preparation
from seqmill.tasks.task import WITHOUT_AUDIO, Task, refuse_stream


class Classification(Task):
    name, item = "classification", Tree
    scorer = "seqmill.scoring.classification:score_trees"
    score_names = ("root_accuracy", "root_binary_accuracy", "all_accuracy", "all_binary_accuracy")
    meaningless = WITHOUT_AUDIO | {
        "language_model": "the output is a class, and no text",
        "decode.nbest": "`<split>.jsonl` has the probabilities of all classes",
    }

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        job = ClassesJob(classes=getattr(settings, "classes", None))
        return {"classes": Preparation("classes", count_classes, job, serves=CLASSES_SERVE)}

    @classmethod
    def check(cls, settings: Any) -> None:
        refuse_stream(settings, "trees")
