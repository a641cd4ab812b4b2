"""The Triton kernels against the plain code on the CPU.

`make test` runs them in Triton's interpreter, and `make test-gpu` on a real GPU if there is one.
There they also get the sizes of the `ami` recipe, at which a race between threads would show.
"""

import logging
import sys

import numpy as np
import pytest
import torch
from torch import nn

from seqmill.models.hardware import kernels
from seqmill.models.hardware.devices import autocast, to_device
from seqmill.models.heads.denominator import Denominator
from seqmill.models.heads.numerator import Numerators
from seqmill.models.heads.transducer_loss import transducer_losses
from seqmill.models.layers.gru import gru_states
from seqmill.models.layers.lstm import Lstm
from seqmill.models.layers.recurrent import OriginalLayer
from seqmill.models.settings import deepspeech2
from seqmill.models.settings.tdnn_lstm import ModelSettings
from tests.gpu.graphs import NUM_OUTPUTS, random_denominator, random_numerator

pytest.importorskip("triton")
ON_REAL_GPU = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a real GPU")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.delenv(kernels.SWITCH, raising=False)
    monkeypatch.setattr(kernels, "verdicts", {})


def assert_close(found, expected, tolerance):
    """The tolerance is a share of each tensor's largest value."""
    for ours, plain in zip(found, expected, strict=True):
        atol = tolerance * plain.abs().max().item()
        torch.testing.assert_close(ours.detach().cpu().float(), plain, atol=atol, rtol=0)


class GivenMasks(nn.Module):
    def __init__(self, masks):
        super().__init__()
        self.register_buffer("masks", masks)

    def forward(self, inputs):
        return self.masks


def lstm_results(device, half=None, frames=3, batch=2, cells=8, mask_size=1, mask_rows=None):
    torch.manual_seed(0)
    lstm = Lstm(6, ModelSettings(cells=cells, projection=cells // 2, recurrent=cells // 4))
    nn.init.normal_(lstm.peepholes, std=0.5)
    nn.init.normal_(lstm.projection.bias)
    lstm.dropout = GivenMasks((torch.rand(frames, mask_rows or batch, 3, mask_size) > 0.3) * 1.25)
    inputs, direction = torch.randn(frames, batch, 6), torch.randn(frames, batch, cells // 2)
    lstm, inputs = lstm.to(device), inputs.to(device).requires_grad_()
    with autocast(device, half):
        outputs, saturation = lstm(inputs)
    (outputs * direction.to(device)).sum().backward()
    return [outputs.detach(), saturation, inputs.grad, *(each.grad for each in lstm.parameters())]


def gru_results(device, half=None, steps=3, batch=2, width=8, is_relu=False):
    torch.manual_seed(0)
    inputs = [torch.randn(steps, 2, batch, n * width) for n in (2, 1)]
    weights = [torch.randn(2, width, n * width) / width**0.5 for n in (2, 1)]
    leaves = [each.to(device).requires_grad_() for each in (*inputs, *weights, inputs[1][0] / 2)]
    inputs = [each.to(half or torch.float32) for each in leaves[:2]]
    states = gru_states(inputs, leaves[2:4], leaves[4], is_relu=is_relu)
    total = (states * torch.randn(states.shape).to(device)).sum()
    return [states.detach(), *torch.autograd.grad(total, leaves)]


def random_scores(lengths, spread, device):
    generator = torch.Generator().manual_seed(0)
    scores = spread * torch.randn(max(lengths), len(lengths), NUM_OUTPUTS, generator=generator)
    return to_device((scores.clamp(-30, 30), torch.tensor(lengths)), device)


def numerator_results(device, sounds=(2, 1), lengths=(3, 2), spread=2):
    random = np.random.default_rng(0)
    graphs = to_device(Numerators.of([random_numerator(size, random) for size in sounds]), device)
    return graphs.forward_backward(*random_scores(lengths, spread, device))


def denominator_results(device, states=20, lengths=(3, 2), spread=2):
    graph = Denominator(random_denominator(states), NUM_OUTPUTS, leak=0.1).to(device)
    return graph.forward_backward(*random_scores(lengths, spread, device))


def transducer_results(device, frames=(3, 1), labels=(2, 0)):
    shape = (2, len(frames), max(frames), max(labels) + 1)
    cells = -torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)
    sizes = to_device((torch.tensor(frames), torch.tensor(labels)), device)
    losses = transducer_losses(*cells.requires_grad_(), *sizes)
    return [losses.detach(), *torch.autograd.grad(losses.sum(), cells)]


@pytest.mark.parametrize(
    "half, sizes",
    [
        (None, {"frames": 2, "batch": 33, "cells": 68}),  # The last tiles are partly filled.
        (None, {"frames": 1, "batch": 1, "mask_size": 8}),
        (None, {"mask_size": 8, "mask_rows": 1}),  # The utterances share their masks.
        (torch.bfloat16, {"mask_size": 8}),
        (torch.float16, {}),
        *(
            pytest.param(half, {"frames": 100, "batch": 32, "cells": 1024}, marks=ON_REAL_GPU)
            for half in (None, torch.bfloat16, torch.float16)
        ),
    ],
    ids=str,
)
def test_the_lstm_kernels_give_the_plain_values_and_gradients(half, sizes, gpu):
    found = lstm_results(gpu, half, **sizes)
    assert list(kernels.verdicts.values()) == [True]
    tolerance = kernels.TOLERANCES[half] if half else 1e-4
    assert_close(found, lstm_results(CPU, **sizes), tolerance)


@pytest.mark.parametrize(
    "half, sizes",
    [
        (None, {"batch": 3, "width": 50}),  # The second program is partly filled.
        (None, {"is_relu": True}),
        (None, {"steps": 1, "batch": 1}),
        (torch.bfloat16, {}),
        (torch.float16, {}),
        pytest.param(torch.bfloat16, {"steps": 40, "batch": 40, "width": 2048}, marks=ON_REAL_GPU),
    ],
    ids=str,
)
def test_the_gru_kernels_give_the_plain_values_and_gradients(half, sizes, gpu):
    found = gru_results(gpu, half, **sizes)
    assert list(kernels.verdicts.values()) == [True]
    assert_close(found, gru_results(CPU, **sizes), kernels.TOLERANCES[half] if half else 1e-4)


@pytest.mark.parametrize("scale", [1, 30])
def test_cudnn_stands_in_for_the_simple_cell_only_below_its_ceiling(scale, gpu):
    def results(device):
        torch.manual_seed(0)
        layer = OriginalLayer(4, deepspeech2.ModelSettings(cell="simple", width=8)).to(device)
        inputs = (scale * torch.randn(5, 2, 3, 8)).to(device).requires_grad_()
        states = layer._simple(inputs)
        return [states.detach(), *torch.autograd.grad(states.sum(), [inputs, layer.recurrence])]

    wanted = results(CPU)
    assert (wanted[0].max() == 24) == (scale > 1)
    assert_close(results(gpu), wanted, 1e-4)


@pytest.mark.parametrize(
    "sizes, tolerance",
    [
        ({"sounds": (1, 300, 4), "lengths": (1, 6, 9)}, 1e-4),
        ({"sounds": (5,), "lengths": (8,), "spread": 100}, 1e-3),
        # float32 keeps few decimals of the logarithms of 1,000 frames.
        pytest.param({"sounds": (900, 5, 400), "lengths": (1000, 9, 700)}, 0.02, marks=ON_REAL_GPU),
    ],
    ids=str,
)
def test_the_numerator_kernel_gives_the_plain_totals_and_occupancies(sizes, tolerance, gpu):
    found = numerator_results(gpu, **sizes)
    assert list(kernels.verdicts.values()) == [True]
    assert_close(found, numerator_results(CPU, **sizes), tolerance)


@pytest.mark.parametrize(
    "sizes",
    [
        {"states": 600, "lengths": (1, 3)},  # More states than one tile holds.
        {"lengths": (8,), "spread": 100},
        pytest.param({"states": 4000, "lengths": (100, 97, 3, 50) * 8}, marks=ON_REAL_GPU),
        pytest.param({"states": 4000, "lengths": (1000, 900)}, marks=ON_REAL_GPU),
    ],
    ids=str,
)
def test_the_denominator_kernels_give_the_plain_totals_and_occupancies(sizes, gpu):
    found = denominator_results(gpu, **sizes)
    assert list(kernels.verdicts.values()) == [True]
    assert_close(found, denominator_results(CPU, **sizes), 1e-3)


@pytest.mark.parametrize(
    "sizes, tolerance",
    [
        ({"frames": (4, 1, 2), "labels": (3, 5, 0)}, 1e-4),
        pytest.param({"frames": (500, 9, 400), "labels": (100, 300, 0)}, 0.01, marks=ON_REAL_GPU),
    ],
    ids=str,
)
def test_the_transducer_kernel_gives_the_plain_losses_and_gradients(sizes, tolerance, gpu):
    """The check before its first use has more labels than the kernel has threads."""
    found = transducer_results(gpu, **sizes)
    assert list(kernels.verdicts.values()) == [True]
    assert_close(found, transducer_results(CPU, **sizes), tolerance)


def plant(monkeypatch, name, fault):
    """After each launch of the kernel, `fault` gets its arguments by name."""
    module, _, name = f"seqmill.models.{name}".rpartition(".")
    __import__(module)
    kernel = getattr(sys.modules[module], name)

    class Faulty:
        def __getitem__(self, grid):
            def launch(*arguments, **options):
                kernel[grid](*arguments, **options)
                fault(dict(zip(kernel.arg_names, arguments, strict=False)))

            return launch

    monkeypatch.setattr(sys.modules[module], name, Faulty())


def raising(error):
    def fault(arguments):
        raise error

    return fault


@pytest.mark.parametrize(
    "results, kernel, fault, reason",
    [
        (
            lstm_results,
            "layers.lstm_kernels.lstm_forward",
            lambda a: a["hidden"].mul_(1.01),
            "differs",
        ),
        (
            lstm_results,
            "layers.lstm_kernels.lstm_backward",
            lambda a: a["d_before"].zero_(),
            "differs",
        ),
        (
            lstm_results,
            "layers.lstm_kernels.lstm_forward",
            raising(OSError("no gcc")),
            "OSError: no gcc",
        ),
        (
            gru_results,
            "layers.gru_kernels.gru_reset_backward",
            lambda a: a["d_carried"].zero_(),
            "differs",
        ),
        (
            numerator_results,
            "heads.graph_kernels.numerator_sums",
            lambda a: a["sums"][2, 512:700].copy_(a["sums"][1, 512:700]),  # As after a race.
            "differs",
        ),
        (
            denominator_results,
            "heads.graph_kernels.denominator_backward",
            lambda a: a["after_moves"][0, 0, 0, :1].fill_(torch.nan),
            "by nan",
        ),
        (
            transducer_results,
            "heads.transducer_kernels.lattice_sums",
            lambda a: a["sums"][2, :, 128:160].copy_(a["sums"][1, :, 128:160]),  # As after a race.
            "differs",
        ),
    ],
    ids=["forward", "backward", "not compiled", "gru", "numerator", "denominator", "transducer"],
)
def test_a_faulty_kernel_gives_way_to_the_plain_code_with_one_warning(
    results, kernel, fault, reason, gpu, monkeypatch, caplog
):
    plant(monkeypatch, kernel, fault)
    for _ in range(2):
        assert_close(results(gpu), results(CPU), 1e-4)
    [warning] = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert "Plain torch code runs instead" in warning and reason in warning


def test_running_out_of_memory_is_not_held_against_a_kernel(gpu, monkeypatch):
    plant(monkeypatch, "layers.lstm_kernels.lstm_forward", raising(torch.OutOfMemoryError("full")))
    with pytest.raises(torch.OutOfMemoryError):
        lstm_results(gpu)
    assert not kernels.verdicts


def test_the_check_works_during_search_and_draws_no_random_numbers(gpu):
    lstm = Lstm(3, ModelSettings(cells=8, projection=4, recurrent=2)).to(gpu).eval()
    before = torch.get_rng_state()
    with torch.inference_mode():
        lstm(torch.ones(2, 1, 3, device=gpu))
    assert list(kernels.verdicts.values()) == [True]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("how", ["not installed", "switched off"])
def test_without_triton_the_plain_code_runs_in_silence(how, gpu, monkeypatch, caplog):
    for module in ("layers.lstm_kernels", "heads.graph_kernels", "heads.transducer_kernels"):
        monkeypatch.setitem(sys.modules, f"seqmill.models.{module}", None)  # Its import fails.
    if how == "switched off":
        monkeypatch.setenv(kernels.SWITCH, "0")
    else:
        monkeypatch.setitem(sys.modules, "triton", None)
    for results in (lstm_results, numerator_results, denominator_results, transducer_results):
        assert_close(results(gpu), results(CPU), 1e-4)
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]
