"""The whole model of docs/own-family.md, run as it is written, and the tasks that it may name."""

import json
from statistics import fmean

import pytest
from ruamel.yaml import YAML

from seqmill.errors import UserError
from seqmill.families import find_family
from tests.project import Project, block

PRIORS = """
import numpy as np
import torch

from seqmill import extend


class Label(extend.View):
    def __init__(self, settings, assets):
        self.index = extend.Classes(assets["classes"]).index

    def encode(self, tree):
        return {"ids": np.array([self.index.get(tree.labels[-1], 0)])}


class Bytes(extend.View):
    def encode(self, conversation):
        return {"ids": np.array(list(conversation.transcript().encode()))}


class Prior(extend.Model):
    length_fields = ("ids",)

    def __init__(self, settings, assets):
        super().__init__()
        self.classes = extend.Classes(assets["classes"]) if "classes" in assets else None
        size = len(self.classes.names) if self.classes else 256
        self.logits = torch.nn.Parameter(torch.zeros(size))

    def collate(self, examples):
        return torch.cat([torch.tensor(example["ids"]) for example in examples])

    def forward(self, ids, state=None):
        return extend.Loss(-self.logits.log_softmax(0)[ids].sum(), len(ids))


class Commonest(extend.Search):
    def __init__(self, model, settings, assets):
        super().__init__(model, batch_tokens=1000)

    def search(self, examples, numbers):
        model, best = self.model, int(self.model.logits.argmax())
        if classes := model.classes:
            nodes = model.logits.softmax(0).numpy()[None]
            return [extend.Labelling(classes.names[best], nodes, classes, False)] * len(examples)
        nats = (float(model(model.collate([example])).total) for example in examples)
        return [extend.Reply(chr(best), each / np.log(2)) for each in nats]


class Classifier(extend.Family):
    settings, model, search = extend.FamilySettings, "priors:Prior", "priors:Commonest"
    task, views = extend.Classification, (Label,)


class Chatbot(Classifier):
    task, views = extend.Dialogue, (Bytes,)
"""


def test_the_page_trains_scores_and_predicts(project, preloaded):
    module = project.folder / "memory.py"
    module.write_text(block("own-family.md", "python", 1), encoding="utf-8")
    project.config["corpora"] = {"interface": project.config["corpora"]["tiny"]}
    project.config["experiments"] = YAML(typ="safe").load(block("own-family.md", "yaml", 1))
    project.run("memory")
    assert project.scores("memory")["dev"]["chrf"]["value"] > 45  # A random target scores about 21.
    output = (project.results / "experiments/memory/dev.hyp").read_text(encoding="utf-8")
    assert project.seqmill("predict", "memory", "data/dev.en") == output


def run_prior(folder, like, family):
    """A model that learns only how common each id is, on the corpus of a built-in family."""
    project = Project.create(folder, like)
    project.write("priors.py", PRIORS)
    train = {"epochs": 8, "learning_rate": 0.5, "batch_tokens": 5000, "warmup": 0}
    project.config["experiments"]["base"] = {"family": family, "corpus": "tiny", "train": train}
    project.run()
    return project


def test_a_classifier_needs_only_the_public_names(tmp_path):
    project = run_prior(tmp_path / "project", "tree-lstm", "priors:Classifier")
    first = json.loads(project.read("results/experiments/base/dev.jsonl").splitlines()[0])
    assert first["probabilities"].keys() == {"0", "1", "2"}
    is_right = [[tree[1]] == first["labels"] for tree in project.read("data/dev.txt").splitlines()]
    assert project.scores()["dev"]["root_accuracy"]["value"] == pytest.approx(100 * fmean(is_right))
    assert project.command("predict", "base", stdin="a film\n").split() == first["labels"]


def test_a_chatbot_needs_only_the_public_names(tmp_path):
    project = run_prior(tmp_path / "project", "char-rnn", "priors:Chatbot")
    scores = project.scores()["dev"]
    assert 3 < scores["bits_per_char"]["value"] < 6  # Untrained, a byte costs 8 bits.
    assert scores["bits_saved"]["value"] < 0  # The n-gram baseline sees the context.


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Family", "No module named 'nowhere'.*must be installed"),
        ("json:loads", "not a subclass of `seqmill.extend.Family`"),
        ("seqmill.extend:Family", "must set item, settings, encoder"),
    ],
)
def test_a_wrong_reference_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        find_family(name)
