"""An experiment's task, which decides how its corpus is read and which subfamily runs it."""

from typing import Any

from seqmill.data.corpora.speech.utterance import TranslatedUtterance, Utterance
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.keys import ExperimentKeys
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.scoring.settings import BleuSettings
from seqmill.settings import checked
from seqmill.tasks.registry import task_of


def for_task(family: Family, corpus: Corpus, written: dict[str, Any]) -> tuple[Family, Corpus]:
    """The family and the corpus with which the experiment that is `written` does its task."""
    keys = {"family": "", "corpus": "", "task": written.get("task")}
    task = checked(ExperimentKeys, keys).task
    # A model folder names the family of its own task, and has no `task`.
    translates = task == "translation" or getattr(family, "item", None) is TranslatedUtterance
    if translates and issubclass(corpus.item, Utterance):
        corpus = corpus.translated()
    family = family.for_items(corpus.item, [key for key in written if written[key] is not None])
    if task and task != (own := task_of(family.task, family.item).name):
        raise UserError(
            f"`task` is {task}, but on the corpus `{corpus.name}` the family `{written['family']}` "
            f"does {own}"
            + ". The families `conformer` and `huggingface` translate speech."
            * (corpus.item is TranslatedUtterance)
        )
    return family, corpus


def without_text_of_transcripts(parent: dict[str, Any]) -> dict[str, Any]:
    """What an experiment with `task: translation` inherits from one without. A recogniser's `text`
    and `score` would take the case and the punctuation out of the translations."""
    kept = {key: value for key, value in parent.items() if key != "text"}
    if isinstance(score := kept.get("score"), dict):
        of_recognition = ScoreNormalization.model_fields.keys() - BleuSettings.model_fields.keys()
        kept["score"] = {key: value for key, value in score.items() if key not in of_recognition}
    return kept
