from types import SimpleNamespace

import pytest
import torch

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.views.alphabet import learn_alphabet
from seqmill.families.char_rnn import CharRnnSettings
from seqmill.models.char_rnn import CharRnn
from tests.project import run_in_process
from tests.tiny import tiny_config


@pytest.fixture
def build(tmp_path):
    """An untrained model with the original's 128 units."""

    def built(**model):
        settings = CharRnnSettings(alphabet={"size": 128}, model=model)
        learn_alphabet(settings.alphabet, {"parsed.train": [Conversation(["é"])]}, tmp_path)
        torch.manual_seed(0)
        return CharRnn(settings, {"alphabet": tmp_path}).eval()

    return built


@pytest.fixture(scope="session")
def counter(tmp_path_factory):
    """The results of a model that has learned to count."""
    folder = tmp_path_factory.mktemp("counter")
    config = tiny_config(folder, "char-rnn")
    base = config["experiments"]["base"]
    base["model"] = {"width": 64}
    base["train"] |= {"epochs": 8}
    out_of, plan = run_in_process(folder, config)
    pipeline = plan.pipelines["base"]
    jobs = {"model": pipeline.model, "decoded": pipeline.decoded["dev"]}
    jobs["scored"] = pipeline.scored["dev"]
    return SimpleNamespace(**{name: out_of(job) for name, job in jobs.items()})
