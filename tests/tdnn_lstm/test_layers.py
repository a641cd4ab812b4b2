"""The network, against its equations computed frame by frame."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from torch import nn

from seqmill.families import find_family
from seqmill.models.encoders.tdnn_lstm import USUAL_MEAN
from seqmill.models.hardware.memory import count_parameters
from seqmill.models.layers.dropout import ScheduledDropout, dropout_sites
from seqmill.models.layers.lstm import GateDropout, Lstm
from seqmill.models.settings.tdnn_lstm import ModelSettings

AMI = Path(__file__).parents[2] / "config/recipes/ami.yaml"


def by_the_equations(lstm, inputs, masks):
    size = lstm.gates.in_features - inputs.shape[2]
    (w_i, w_f, w_o), outputs, slopes = lstm.peepholes, [], []
    c, r = inputs.new_zeros(inputs.shape[1], len(w_i)), inputs.new_zeros(inputs.shape[1], size)
    for x, mask in zip(inputs, masks, strict=True):
        z_i, z_f, z_o, z_g = lstm.gates(torch.cat([x, r], dim=1)).chunk(4, dim=1)
        i, f = (z_i + w_i * c).sigmoid(), (z_f + w_f * c).sigmoid()
        c = mask[:, 1] * f * c + mask[:, 0] * i * z_g.tanh()
        o = (z_o + w_o * c).sigmoid()
        outputs.append(lstm.projection(mask[:, 2] * o * c.tanh()))
        r = outputs[-1][:, :size]
        shares = [*(4 * s * (1 - s) for s in (i, f, o)), *(1 - v.tanh() ** 2 for v in (z_g, c))]
        slopes.append(torch.cat(shares, dim=1).mean(dim=1))
    return torch.stack(outputs), 1 - torch.stack(slopes)


@pytest.mark.parametrize("per", ["frame", "element"])
@pytest.mark.parametrize("training", [True, False])
def test_the_lstm_and_its_gradients_follow_the_equations(per, training):
    settings = ModelSettings(cells=5, projection=4, recurrent=2, dropout=0.3, dropout_per=per)
    lstm = Lstm(3, settings).double().train(training)
    nn.init.normal_(lstm.peepholes)
    inputs = torch.randn(7, 2, 3, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(1)
    found, saturation = lstm(inputs)
    torch.manual_seed(1)
    expected, expected_saturation = by_the_equations(lstm, inputs, lstm.dropout(inputs))
    torch.testing.assert_close((found, saturation), (expected, expected_saturation))
    direction, leaves = torch.randn_like(found), [inputs, *lstm.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(outputs, leaves, direction) for outputs in (found, expected))
    )


def test_with_the_originals_sizes_it_has_the_originals_parameters_and_context(build):
    experiment = YAML(typ="safe").load(AMI)["experiments"]["ami-tdnn-lstm"]
    letters = [chr(0x4E00 + number) for number in range(3770 // 2 - 2)]  # Beside two own units.
    with torch.device("meta"):
        model = build(
            [" ".join(letters)],
            size=40,
            **{key: experiment[key] for key in ("model", "objective", "speaker_vector_size")},
        ).model
    assert model.output.out_features == 3770
    assert count_parameters(model) == 43_447_156
    assert (model.left_context, model.right_context) == (16, 26)
    assert list(model.steps.values()) == [1, 1, *[3] * 10]
    sites = ["lstm1.dropout", "lstm2.dropout", "lstm3.dropout"]
    assert list(dropout_sites(model)) == find_family("tdnn-lstm").dropout_sites(model.settings)
    assert list(dropout_sites(model)) == sites


@pytest.mark.parametrize(
    "layers, subsampling, delay",
    [
        ([[-1, 0, 1], [-1, 2], [-3, 0, 3]], 3, 5),
        ([[-2, 0, 2], [-4, 0]], 4, 0),
        ([[0], [1, 2]], 1, 2),
        ([[-3, 3]], 3, 1),
    ],
)
@torch.no_grad()
def test_subsampled_layers_give_what_the_offsets_and_the_delay_say(
    build, layers, subsampling, delay
):
    settings = {"layers": layers, "subsampling": subsampling, "label_delay": delay}
    parts = build(model=settings, speaker_vector_size=2)
    model, example = parts.model, parts.example("a", 14)
    nn.init.normal_(model.output.weight)

    @cache
    def at(layer, frame):
        if layer == 0:
            return torch.from_numpy(example["features"][np.clip(frame, 0, 13)])
        read = [at(layer - 1, frame + offset) for offset in layers[layer - 1]]
        read += [torch.from_numpy(example["speaker_vector"])] * (layer == 1)
        active = model.get_submodule(f"tdnn{layer}").affine(torch.cat(read)).relu()
        return active / (active.square().mean() + 1e-6).sqrt() - USUAL_MEAN

    expected = [model.output(at(len(layers), frame + delay)) for frame in range(0, 14, subsampling)]
    np.testing.assert_allclose(
        model.graph_scores([example])[0], torch.stack(expected).detach(), atol=1e-4
    )


@pytest.mark.parametrize("layers", [["lstm", [-1, 0, 1]], [[-1, 0, 1], "lstm", [-3, 0, 3], "lstm"]])
def test_an_utterance_has_the_same_loss_in_any_batch(build, layers):
    parts = build(model={"layers": layers}, speaker_vector_size=2)
    model = parts.model.eval()
    nn.init.normal_(model.output.weight)
    examples = [parts.example(*each) for each in (("b", 1), ("ab a", 40), ("aa b", 17))]
    alone = sum(model(model.collate([example])).total for example in examples)
    torch.testing.assert_close(model(model.collate(examples)).total, alone)


def test_under_mixed_precision_the_loss_and_gradients_are_close(build):
    parts = build(model={"width": 32, "cells": 16, "projection": 16})
    model, batch = parts.model, parts.model.collate([parts.example("ab a", 40)])
    nn.init.normal_(model.output.weight)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(batch).total
    losses = mixed, model(batch).total
    torch.testing.assert_close(*losses, rtol=0.02, atol=0)
    gradients = (
        torch.autograd.grad(loss, model.lstm1.gates.weight)[0].flatten() for loss in losses
    )
    assert nn.functional.cosine_similarity(*gradients, dim=0) > 0.99


def test_a_per_frame_mask_drops_whole_gate_vectors():
    dropped = {}
    for per in ("frame", "element"):
        torch.manual_seed(0)
        settings = ModelSettings(cells=32, projection=32, recurrent=8, dropout=0.3, dropout_per=per)
        lstm = Lstm(3, settings)
        nn.init.eye_(lstm.projection.weight)
        nn.init.zeros_(lstm.projection.bias)
        dropped[per] = (lstm(torch.randn(50, 40, 3))[0] == 0).float().mean(dim=2)
    assert set(dropped["frame"].flatten().tolist()) == {0, 1}
    assert ((dropped["element"] > 0) & (dropped["element"] < 1)).all()


@pytest.mark.parametrize("per", ["frame", "element"])
def test_the_observed_rate_follows_the_schedule_with_independent_gates(build, per):
    model = build(model={"dropout_per": per}).model
    schedule = ScheduledDropout(model, "lstm1.dropout=0,0@0.20,0.5@0.50,0@0.50,0")
    seen = {}
    for name, site in dropout_sites(model).items():
        site.register_forward_hook(lambda _, __, masks, name=name: seen.update({name: masks}))
    for fraction, rate in ((0.1, 0), (0.35, 0.25), (0.499, 0.5), (0.5, 0)):
        schedule.advance_to(fraction)
        model.hidden(torch.zeros(100, 300, 3), torch.zeros(300, 0))
        masks = seen["lstm1.dropout"]
        assert set(masks.unique().tolist()) <= {0, 1} and seen["lstm2.dropout"].all()
        assert (1 - masks).mean(dim=(0, 1, 3)).tolist() == pytest.approx([rate] * 3, abs=0.02)
        assert (1 - masks).prod(dim=2).mean().item() == pytest.approx(rate**3, abs=0.02)


@pytest.mark.parametrize("scaling, kept, after", [("kaldi", 1, 0.75), ("inverted", 4 / 3, 1)])
def test_saved_weights_remember_the_scale_that_their_training_ended_with(scaling, kept, after):
    settings, frames = ModelSettings(dropout_scaling=scaling), torch.zeros(9, 9, 1)
    trained, loaded = GateDropout(settings), GateDropout(settings).eval()
    trained.proportion = 0.25
    assert trained(frames).unique().tolist() == pytest.approx([0, kept])
    loaded.load_state_dict(trained.state_dict())
    assert loaded(frames).unique().tolist() == [after]


def test_augmentation_shifts_frames_and_leaves_room_for_the_transcript(build):
    parts = build(spec_augment={"time_stretch": 0.5})
    example = parts.example("ab a", 7) | {"frames_needed": np.array([3])}
    seen = [parts.model.augment(example, np.random.default_rng(seed)) for seed in range(30)]
    assert {len(each["features"]) for each in seen} == {7, 8, 9, 10}

    model, example["features"] = build().model, np.arange(7.0)[:, None]
    shifted = (model.augment(example, np.random.default_rng(seed)) for seed in range(30))
    assert {each["features"][3, 0] for each in shifted} == {2, 3, 4}
