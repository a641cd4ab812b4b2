"""Adagrad, scales by parameter, max-change, shrinkage and the final combination."""

import json
import logging

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from seqmill.errors import Interrupted, UserError
from seqmill.files.tensors import save_tensors
from seqmill.training.metrics import read_metrics
from seqmill.training.optimizer import Optimizer
from seqmill.training.schedules import shrink_factor
from seqmill.training.settings import ShrinkageSettings, TrainSettings
from tests.training.toy import result, toy_trainer, trained

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
BATCHES = [[1, 3, 3, 3, 5], [3, 0, 1, 1], [5, 5]]  # Words repeat, and 2 and 4 never occur.


class Lookup(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.output = nn.Embedding(6, 4, sparse=sparse), nn.Linear(4, 3)

    def forward(self, words):
        words = torch.tensor(words, device=self.output.weight.device)
        return self.output(self.embedding(words)).square().sum()


def stepped(batches=BATCHES, sparse=True, device="cpu", rate=0.05, **settings):
    model = Lookup(sparse).to(device)
    settings = TrainSettings(**{"reduction": "sum", "clip_norm": None, **settings})
    optimizer = Optimizer(model, settings)
    for words in batches:
        optimizer.clear()
        optimizer.backward(model(words))
        optimizer.step(rate, 0.0, len(words))
    return model.cpu().state_dict()


def changes(**settings):
    """Of one update, by module, as vectors."""
    before, after = Lookup(False).state_dict(), stepped(BATCHES[:1], **settings)
    return {
        module: torch.cat([(after[n] - before[n]).flatten() for n in before if module in n])
        for module in ("embedding", "output")
    }


def curve(folder, key):
    return [point.value for point in read_metrics(folder / "metrics.jsonl") if point.key == key]


@pytest.mark.parametrize("device", DEVICES)
def test_sparse_adagrad_is_the_dense_formula(device):
    model = Lookup(sparse=False)
    sums = {name: torch.full_like(weight, 0.1) for name, weight in model.named_parameters()}
    for words in BATCHES:
        model.zero_grad()
        model(words).backward()
        for name, weight in model.named_parameters():
            gradient = weight.grad * (0.1 if name == "embedding.weight" else 1)
            sums[name] += gradient**2
            weight.data -= 0.05 * gradient / sums[name].sqrt()

    found = stepped(device=device, optimizer="adagrad", gradient_scale={"embedding": 0.1})
    torch.testing.assert_close(found, model.state_dict())
    assert torch.equal(found["embedding.weight"][[2, 4]], Lookup(True).embedding.weight[[2, 4]])


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw"},
        {"optimizer": "adagrad", "weight_decay": 0.1},
        {"optimizer": "adagrad", "reduction": "mean", "clip_norm": 0.5, "clip_value": 0.1},
    ],
)
def test_a_sparse_gradient_acts_as_the_dense_one(settings):
    torch.testing.assert_close(stepped(sparse=True, **settings), stepped(sparse=False, **settings))


def test_the_longest_pattern_scales_a_rate():
    plain = changes()
    for scales in ({"*": 0, "output": 5}, {"output": 5, "*": 0}):
        scaled = changes(rate_scale=scales)
        torch.testing.assert_close(scaled["output"], 5 * plain["output"])
        assert not scaled["embedding"].any()


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(UserError, match=r"gradient_scale`: `embeding`.*Did you mean `embedding`"):
        stepped(gradient_scale={"embeding": 0.1})


def test_max_change_limits_each_component_and_then_the_whole():
    free, limits = changes(rate=1.0), {"*": 0.75, "output": 1.5}
    assert min(change.norm() for change in free.values()) > 1.5
    for total, scale in ((2.0, 1), (1.0, (0.75**2 + 1.5**2) ** -0.5)):
        limited = changes(rate=1.0, max_change={"components": limits, "total": total})
        for module, norm in (("embedding", 0.75), ("output", 1.5)):
            direction = free[module] / free[module].norm()
            torch.testing.assert_close(limited[module], direction * norm * scale)


def test_max_change_leaves_a_small_update_alone():
    limited = stepped(max_change={"components": {"*": 9}, "total": 9})
    torch.testing.assert_close(limited, stepped(), atol=0, rtol=0)


def test_exponential_decay_ends_at_the_final_rate(tmp_path):
    schedule = {"decay": "exponential", "final_learning_rate": 0.0002, "warmup": 0}
    trained(tmp_path, **schedule, epochs=9, max_updates=10, log_every=1)
    expected = [0.02 * 0.01 ** ((update + 0.5) / 10) for update in range(9)] + [0.0002]
    assert curve(tmp_path, "learning_rate") == pytest.approx(expected, rel=0.1)
    assert curve(tmp_path, "learning_rate")[-1] == pytest.approx(0.0002)


def test_shrinkage_follows_saturation():
    kaldi = ShrinkageSettings(factor=0.99, saturation=0.4)
    devs = (None, {"saturation": 0.41}, {"saturation": 0.39})
    assert [shrink_factor(kaldi, 0.001, dev) for dev in devs] == [0.99, 0.99, 1]
    assert shrink_factor(ShrinkageSettings(proportional=20), 0.001, None) == pytest.approx(0.98)


def test_shrinkage_scales_the_weights_and_is_logged_only_then(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    plain = trained(tmp_path / "plain", rate_scale={"*": 0})
    assert not curve(tmp_path / "plain", "shrinkage") and "shrinkage" not in caplog.text
    shrunk = trained(tmp_path / "shrunk", rate_scale={"*": 0}, shrinkage={"factor": 0.9})
    assert curve(tmp_path / "shrunk", "shrinkage") == [0.9, 0.9]
    torch.testing.assert_close(shrunk.model.output.weight, 0.81 * plain.model.output.weight)


def test_combination_keeps_the_mean_that_is_best_on_dev(tmp_path):
    settings = {"epochs": 6, "keep": "combine", "average": 4}
    checkpoints = trained(tmp_path, **settings).checkpoints
    good = load_file(checkpoints.weights_of_epoch(6))
    # The last two epochs err in opposite ways, so only their mean is good.
    for epoch, error in {3: 30, 4: 30, 5: -10, 6: 10}.items():
        bias = good["output.bias"].clone()
        bias[0] += error
        save_tensors(checkpoints.weights_of_epoch(epoch), good | {"output.bias": bias})
    trained(tmp_path, **settings)
    summary = json.loads((tmp_path / "out" / "training.json").read_bytes())
    assert summary["kept_epochs"] == [5, 6]
    torch.testing.assert_close(load_file(tmp_path / "out" / "model.safetensors"), good)


def test_all_of_it_resumes_exactly(tmp_path):
    settings = {
        "optimizer": "adagrad",
        "decay": "exponential",
        "max_change": {"total": 0.05},
        "shrinkage": {"factor": 0.95},
        "rate_scale": {"output": 2},
        "keep": "combine",
        "max_seqs": 30,
        "batch_tokens": None,
    }
    trained(tmp_path / "whole", **settings)
    for calls in range(1, 50):  # Stop ever later, in training, validation and combination.
        answers = iter([False] * (calls - 1))
        try:
            trainer = toy_trainer(tmp_path / "cut", **settings)
            trainer.run(tmp_path / "cut" / "out", lambda answers=answers: next(answers, True))
            break
        except Interrupted:
            continue
    assert calls > 2
    assert result(tmp_path / "cut") == result(tmp_path / "whole")
