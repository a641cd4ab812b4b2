import pytest
import torch

from seqmill.data.classes import ClassesJob, count_classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.text.settings import VectorsJob, VocabularyJob
from seqmill.data.text.vocabulary import learn_vocabulary
from seqmill.data.text.word_vectors import store_vectors
from seqmill.data.views.trees import LabelledTree
from seqmill.families.tree_lstm import TreeLstmSettings
from seqmill.models.tree_lstm import TreeLstm

TRAIN = ["(0 (1 a) (2 b))", "(3 (4 c) (2 d))"]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """An untrained model, and a function that collates trees for it."""

    def model_of(train=TRAIN, vectors=None, words=None, classes=None, **sections):
        folder = tmp_path_factory.mktemp("assets")
        assets = {"classes": folder, "vocabulary": folder}
        if vectors:
            (folder / "given").write_text(vectors, encoding="utf-8")
            store_vectors(VectorsJob(file=folder / "given"), {}, folder)
            assets["vectors"] = folder
        inputs = {"parsed.train": list(map(Tree.from_input, train)), **assets}
        count_classes(ClassesJob(classes=classes), inputs, folder)
        learn_vocabulary(VocabularyJob(**words or {"min_count": 1}), inputs, folder)
        torch.manual_seed(0)
        model = TreeLstm(TreeLstmSettings(**sections), assets)
        model.assets = assets
        view = LabelledTree(None, assets)
        return model, lambda trees: model.collate(list(map(view.encode, trees)))

    return model_of
