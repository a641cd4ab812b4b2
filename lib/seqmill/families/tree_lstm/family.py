"""The Tree-LSTM's registration."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.text.settings import VectorsJob
from seqmill.errors import UserError
from seqmill.families.family import Assets, Family, Preparation, Scores
from seqmill.models.settings.tree_lstm import ClassesJob, TreeLstmSettings, VocabularyJob

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.models.model import Model
    from seqmill.search.search import Search


class TreeLstmFamily(Family):
    name = "tree-lstm"
    item = Tree
    settings = TreeLstmSettings

    statistics = (
        "loss",
        *("root_accuracy", "root_binary_accuracy", "all_accuracy", "all_binary_accuracy"),
    )
    score_names = statistics[1:]
    sections: ClassVar[dict[str, tuple[str, ...]]] = {**Family.sections, "score": ()}

    def encode_items(
        self, items: Iterable[Tree], settings: TreeLstmSettings, assets: Assets
    ) -> Iterator["Example"]:
        from seqmill.data.views.trees import encode_trees

        return encode_trees(items, settings, assets)

    def build_model(self, settings: TreeLstmSettings, assets: Assets) -> "Model":
        from seqmill.models.tree_lstm import TreeLstm

        return TreeLstm(settings, assets)

    def build_search(self, model: Any, settings: TreeLstmSettings, assets: Assets) -> "Search":
        from seqmill.search.classes import Classifier

        return Classifier(model, settings, assets)

    def score_outputs(
        self,
        items: Iterable[Tree],
        decoded: Path,
        settings: TreeLstmSettings,
        assets: Assets,
        out: Path,
    ) -> Scores:
        from seqmill.scoring.classification import score_trees

        return score_trees(items, decoded, settings, assets, out)

    def preparations(self, settings: TreeLstmSettings) -> dict[str, Preparation]:
        words = settings.words
        jobs = {
            "classes": classes_preparation(ClassesJob(classes=settings.classes)),
            "vocabulary": Preparation(
                "word-vocabulary",
                _learn_vocabulary,
                VocabularyJob(lowercase=words.lowercase, min_count=words.min_count),
                reads=("parsed.train", "vectors") if settings.vectors else ("parsed.train",),
            ),
        }
        if settings.vectors:
            jobs["vectors"] = Preparation(
                "word-vectors",
                _store_vectors,
                VectorsJob(file=settings.vectors, encoding=words.encoding),
                reads=(),
            )
        return jobs

    def check(self, settings: TreeLstmSettings) -> None:
        if settings.vectors is None and settings.words.min_count is None:
            raise UserError("`words.min_count: null` leaves no word known without `vectors`")
        if settings.vectors is None and settings.words.encoding:
            raise UserError("`words.encoding` has no effect without `vectors`")
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for running text, not for trees")

    def ensemble_needs(self, settings: TreeLstmSettings) -> dict[str, Any]:
        return {}

    def dropout_sites(self, settings: TreeLstmSettings) -> list[str]:
        return ["embedding_dropout", "cell.candidate_dropout", "output_dropout"]


def classes_preparation(job: ClassesJob) -> Preparation:
    serves = ("encode", "train", "package", "score")
    return Preparation("classes", _count_classes, job, serves=serves)


def _count_classes(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.classes import count_classes

    count_classes(job, inputs, out)


def _learn_vocabulary(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.text.vocabulary import learn_vocabulary

    learn_vocabulary(job, inputs, out)


def _store_vectors(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.text.word_vectors import store_vectors

    store_vectors(job, inputs, out)
