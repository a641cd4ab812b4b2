"""The Transformer's paths that only a GPU takes."""

import pytest
import torch

from seqmill.models.hardware import kernels
from seqmill.models.hardware.devices import autocast, to_device
from seqmill.models.heads.stepper import Stepper
from seqmill.models.layers import unpadded
from seqmill.search.stepwise import StepwiseSearch
from tests.gpu.made_up import made_up, released_assets

SIZES = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 24, "dropout": 0}


@pytest.fixture
def workload(models, monkeypatch):
    monkeypatch.setattr(kernels, "verdicts", {})
    torch.manual_seed(0)
    sections = {"model": SIZES | {"output": "hmm"}, "decode": {"max_length_ratio": 1}}
    return made_up("transformer", sections, released_assets("transformer", models), [7, 3, 5])


def loss_and_gradient(model, batch, device, half):
    with autocast(device, half):
        total = model(to_device(batch, device)).total
    gradients = torch.autograd.grad(total, list(model.parameters()))
    return total.item(), torch.cat([each.flatten() for each in gradients]).cpu()


@pytest.mark.parametrize("is_faulty", [False, True])
def test_attention_without_padding_is_used_only_if_it_is_right(
    gpu, workload, monkeypatch, caplog, is_faulty
):
    if gpu.type == "cuda" and torch.cuda.get_device_capability(gpu) < (8, 0):
        pytest.skip("flash attention needs an Ampere GPU or a later one")
    if is_faulty:
        right = unpadded.attend_unpadded
        monkeypatch.setattr(unpadded, "attend_unpadded", lambda *given: right(*given[:3], False))
    model = workload.build()
    batch = model.collate(workload.examples)
    loss, gradient = loss_and_gradient(model, batch, torch.device("cpu"), None)
    half_loss, half_gradient = loss_and_gradient(model.to(gpu), batch, gpu, torch.float16)
    assert list(kernels.verdicts.values()) == [not is_faulty]
    assert ("without padding is not used" in caplog.text) == is_faulty
    assert half_loss == pytest.approx(loss, rel=0.005)
    assert torch.cosine_similarity(half_gradient, gradient, dim=0) > 0.999


def test_keys_may_come_in_float32(gpu, workload):
    """As they do if a user normalises them, because autocast runs a layer norm in float32."""
    model = workload.build()
    attention = model.decoder.layers[0].cross_attention
    attention.key_value = torch.nn.Sequential(attention.key_value, torch.nn.LayerNorm(32))
    batch = model.collate(workload.examples)
    loss, _ = loss_and_gradient(model, batch, torch.device("cpu"), None)
    half_loss, _ = loss_and_gradient(model.to(gpu), batch, gpu, torch.float16)
    assert half_loss == pytest.approx(loss, rel=0.005)


@pytest.mark.parametrize("scale", [1, 60], ids=["ordinary", "underflowing"])
def test_search_with_the_hmm_output_equals_the_cpus(gpu, workload, monkeypatch, scale):
    model, examples = workload.build(), workload.examples
    model.hmm.from_encoder.weight.data *= scale
    model.hmm.from_decoder.weight.data *= scale

    def best(model):
        search = StepwiseSearch(model.eval(), workload.settings, workload.assets)
        with torch.inference_mode():
            return [each[0] for each in search.hypotheses(examples, range(len(examples)))]

    expected = best(model)

    answers, is_spoilt = [], Stepper.is_spoilt
    monkeypatch.setattr(
        Stepper,
        "is_spoilt",
        lambda self: answers.append(is_spoilt(self)) or answers[-1],
    )
    found = best(model.to(gpu))
    assert answers == ([True, False] if scale > 1 else [False])
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    assert [each.score for each in found] == pytest.approx(
        [each.score for each in expected], abs=1e-3
    )
