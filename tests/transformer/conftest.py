import pytest
import torch

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.text.bpe import learn_bpe
from seqmill.data.text.settings import BpeJob
from seqmill.data.views.subwords import SubwordPair
from seqmill.families.transformer import TransformerSettings
from seqmill.models.transformer import Transformer
from tests.tiny import number_pairs

PAIRS = [Pair(*pair) for pair in number_pairs(50, seed=0)]


@pytest.fixture(scope="session")
def assets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    learn_bpe(BpeJob(size=40), {"parsed.train": PAIRS}, folder)
    return {"bpe": folder}


@pytest.fixture
def examples(assets):
    return list(map(SubwordPair(None, assets).encode, PAIRS[:7]))


@pytest.fixture
def build(assets):
    """An untrained model in float64, with no dropout."""

    def build(**model):
        torch.manual_seed(0)
        sizes = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 24, "dropout": 0}
        return Transformer(TransformerSettings(model=sizes | model), assets).double()

    return build
