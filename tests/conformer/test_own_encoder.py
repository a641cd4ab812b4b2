"""`model.replace` with `layer: encoder`. test_experiments.py trains such a model."""

import numpy as np
import pytest
from torch import nn

from seqmill.errors import UserError
from tests.conformer.test_search import SEARCHES, assert_same, listed


class Encoder(nn.Module):
    """It reads its padding, and leaves no frame of an utterance that has only one."""

    def __init__(self, old, width=None):
        super().__init__()
        self.subsample = nn.Conv1d(old.input_size, old.width, 2, stride=2, padding=1)
        self.lstm = nn.LSTM(old.width, (width or old.width) // 2, 1, True, True, bidirectional=True)

    def forward(self, features, lengths):
        return self.lstm(self.subsample(features.mT).mT)[0], lengths // 2


class WithoutLengths(Encoder):
    def forward(self, features):
        return self.subsample(features.mT).mT


class OnlyStates(Encoder):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0]


class SameLengths(Encoder):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0], lengths


class DividedLengths(Encoder):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0], lengths / 2


class TimeFirst(Encoder):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0].transpose(0, 1), lengths // 2


class WithoutOld(nn.Module):
    def __init__(self):
        super().__init__()


def replaced_by(name, **params):
    by = f"tests.conformer.test_own_encoder:{name}"
    return {"replace": {"new": {"layer": "encoder", "by": by, "params": params}}}


def test_each_head_trains_it_and_each_search_runs_on_it(build):
    parts = build(model=replaced_by("Encoder"))
    model, examples = parts.model, [parts.example("ab", 2), parts.example("", 1)]
    examples[1]["features"] = examples[1]["features"][:1]
    losses = model(model.collate(examples)).statistics
    for head in ("ctc", "attention", "transducer", "lf_mmi"):
        model.zero_grad()
        losses[f"{head}_loss"][0].backward(retain_graph=True)
        assert 0 < model.encoder.subsample.weight.grad.norm() < np.inf
    for decode in SEARCHES[4:]:
        alone, together = (parts.search(**decode, nbest=2, batch_tokens=n) for n in (1, 99))
        assert_same(listed(together, examples), listed(alone, examples))


@pytest.mark.parametrize(
    "name, params, message",
    [
        ("Encoder", {"width": 6}, r"states \[1, 49, 6\].*`width` is 8"),
        ("WithoutLengths", {}, r"needs a `forward\(self, features, lengths\)`"),
        ("OnlyStates", {}, "must return two tensors"),
        ("DividedLengths", {}, "lengths as integers"),
        ("SameLengths", {}, "must shorten each length"),
        ("TimeFirst", {}, r"must be \[batch, frames, width\]"),
        ("WithoutOld", {}, r"built as `Class\(old_layer, \*\*params\)`"),
    ],
)
def test_a_usual_mistake_is_named_when_the_model_is_built(build, name, params, message):
    with pytest.raises(UserError, match=message):
        build(model=replaced_by(name, **params) | {"decoders": {"attention": None}})
