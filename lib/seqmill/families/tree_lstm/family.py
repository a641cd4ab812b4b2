"""The Tree-LSTM's registration."""

from typing import ClassVar

from seqmill.corpora.labelled.tree import Tree
from seqmill.errors import UserError
from seqmill.families.family import Family, Preparation
from seqmill.families.tree_lstm.settings import ClassesJob, TreeLstmSettings, VocabularyJob
from seqmill.text.vector_settings import VectorsJob


class TreeLstmFamily(Family):
    name = "tree-lstm"
    item = Tree
    settings = TreeLstmSettings

    encoder = "seqmill.families.tree_lstm.examples:encode_trees"
    model = "seqmill.families.tree_lstm.model:TreeLstm"
    search = "seqmill.families.tree_lstm.classifier:Classifier"
    scorer = "seqmill.families.tree_lstm.scores:score_trees"

    statistics = (
        "loss",
        *("root_accuracy", "root_binary_accuracy", "all_accuracy", "all_binary_accuracy"),
    )
    sections: ClassVar[dict[str, tuple[str, ...]]] = {**Family.sections, "score": ()}

    def preparations(self, settings: TreeLstmSettings) -> dict[str, Preparation]:
        words = settings.words
        jobs = {
            "classes": Preparation(
                "classes",
                "seqmill.families.tree_lstm.classes:count_classes",
                ClassesJob(classes=settings.classes),
                serves=("encode", "train", "package", "score"),
            ),
            "vocabulary": Preparation(
                "word-vocabulary",
                "seqmill.families.tree_lstm.vocabulary:learn_vocabulary",
                VocabularyJob(lowercase=words.lowercase, min_count=words.min_count),
                reads=("parsed.train", "vectors") if settings.vectors else ("parsed.train",),
            ),
        }
        if settings.vectors:
            jobs["vectors"] = Preparation(
                "word-vectors",
                "seqmill.text.word_vectors:store_vectors",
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

    def dropout_sites(self, settings: TreeLstmSettings) -> list[str]:
        return ["embedding_dropout", "cell.candidate_dropout", "output_dropout"]
