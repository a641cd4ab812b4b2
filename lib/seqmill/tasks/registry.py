"""The built-in tasks, and which of them a family has."""

from seqmill.data.corpora.format import Item
from seqmill.tasks.classification import Classification
from seqmill.tasks.dialogue import Dialogue
from seqmill.tasks.recognition import Recognition
from seqmill.tasks.speech_translation import SpeechTranslation
from seqmill.tasks.task import Task
from seqmill.tasks.translation import Translation

TASKS = (Translation, SpeechTranslation, Recognition, Classification, Dialogue)


def task_of(named: type[Task], item: type[Item]) -> type[Task]:
    """A family that names only its `item` and its `scorer` has the task of such items."""
    fitting = (task for task in TASKS if named is Task and issubclass(item, task.item))
    return next(fitting, named)
