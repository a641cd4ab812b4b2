"""`train.freeze`, and weights files that leave out what a model's assets hold."""

from pathlib import Path

import pytest
import torch

from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError
from seqmill.models.weights import load_weights, weights_of
from seqmill.training.patterns import freeze
from tests.project import run_in_process
from tests.tiny import tiny_config
from tests.training.toy import Toy, toy_trainer, trained

FIRST_LAYERS = {
    "transformer": "encoder",
    "deepspeech2": "recurrent",
    "tdnn-lstm": "*lstm*",
    "tree-lstm": "cell",
    "char-rnn": "layers",
}


def unchanged(before, after):
    before = dict(before.named_parameters())
    return {name for name, value in after.named_parameters() if torch.equal(value, before[name])}


def test_neither_decay_nor_shrinkage_moves_a_frozen_parameter(tmp_path):
    settings = {"freeze": ["embedding", "*.bias"], "weight_decay": 0.1}
    before = toy_trainer(tmp_path, **settings).model
    after = trained(tmp_path, **settings, shrinkage={"factor": 0.9}).model
    assert unchanged(before, after) == {"embedding.weight", "output.bias"}


@pytest.mark.parametrize(
    ("patterns", "message"), [("embeding", "Did you mean `embedding`"), ("*", "nothing to train")]
)
def test_a_wrong_pattern_is_refused(tmp_path, patterns, message):
    with pytest.raises(UserError, match=message):
        toy_trainer(tmp_path, freeze=patterns)


@pytest.mark.parametrize("family", FIRST_LAYERS)
def test_every_family_trains_around_frozen_layers(tmp_path, family):
    config = tiny_config(tmp_path, family)
    config["experiments"]["base"]["train"] |= {"max_updates": 2, "freeze": FIRST_LAYERS[family]}
    out, plan = run_in_process(tmp_path, config, ("package",))
    model = TrainedModel(out(plan.pipelines["base"].model))
    torch.manual_seed(1)
    before = model.folder.family.build_model(model.folder.settings(), model.folder.assets)
    freeze(before, [FIRST_LAYERS[family]])
    frozen = {name for name, value in before.named_parameters() if not value.requires_grad}
    assert frozen <= unchanged(before, model.model) < dict(before.named_parameters()).keys()


def test_a_frozen_parameter_is_stored_only_if_it_differs_from_the_assets():
    model = freeze(Toy(), ["embedding", "output"])
    model.from_assets = frozenset({"embedding.weight", "rnn.bias_hh_l0"})
    assert model.state_dict().keys() - weights_of(model).keys() == {"embedding.weight"}
    load_weights(model, weights_of(model), Path("own"))
    assert "embedding.weight" not in weights_of(model)
    load_weights(model, weights_of(Toy()), Path("another model"))
    assert "embedding.weight" in weights_of(model)
