"""The pretend GPU catches what a real one would, and counts what would slow a real one down."""

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.full_size import RECIPES
from benchmarks.launches import with_chunks_of_full_size
from seqmill.models.hardware.devices import tf32, to_device
from tests.gpu import unchecked_settings
from tests.gpu.cases import CASES
from tests.gpu.counting import TOKEN_STEPS, count_tokens, count_update
from tests.gpu.pretend import GPU, pretend_gpu
from tests.gpu.workloads import loss_and_gradients


def mask_made_on_the_cpu(layer, inputs, states):
    return states * torch.ones(states.shape[1])


def table_that_is_no_buffer(layer, inputs, states):
    return states + layer.table


def cpu_tensor_indexed_by_the_gpu(layer, inputs, states):
    return states + torch.zeros(99)[states.argmax(1)].sum()


def numpy_without_a_copy(layer, inputs, states):
    return states * float(np.sign(states.detach().numpy()).max())


def half_precision_put_into_float32(layer, inputs, states):
    rows = torch.arange(len(states), device=states.device)
    return torch.zeros_like(states, dtype=torch.float32).index_copy_(0, rows, states)


def loss_that_autocast_forbids(layer, inputs, states):
    shares = states.sigmoid()
    return states + 0 * nn.functional.binary_cross_entropy(shares, shares.detach())


FAULTS = {
    mask_made_on_the_cpu: "both the CPU and the GPU",
    table_that_is_no_buffer: "both the CPU and the GPU",
    cpu_tensor_indexed_by_the_gpu: "both the CPU and the GPU",
    numpy_without_a_copy: "to numpy",
    half_precision_put_into_float32: "same dtype",
    loss_that_autocast_forbids: "unsafe to autocast",
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_planted_fault_passes_on_the_cpu_and_is_caught(fault, models, tmp_path):
    workload = CASES["tree-lstm"]["adagrad"]("tree-lstm", models)

    def train(*device_and_half):
        trainer = workload.trainer(tmp_path, *device_and_half)
        trainer.model.output.table = torch.zeros(3)
        trainer.model.output.register_forward_hook(fault)
        loss_and_gradients(trainer)

    train()
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=FAULTS[fault]):
        train(GPU, torch.bfloat16)


@pytest.mark.parametrize(
    ("compute", "launches", "waits"),
    [
        (lambda x: x.T[0, None].unsqueeze(0), 0, 0),
        (lambda x: (x + 1).relu(), 2, 0),
        (lambda x: torch._foreach_add_([x, x.T], 1), 1, 0),
        (lambda x: nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3), 1, 0),
        (lambda x: float(x.sum()), 2, 1),
        (lambda x: x.tolist(), 1, 1),
        (lambda x: x[x > 0], 2, 1),
        (lambda x: x[[0, 1]], 1, 1),
        (lambda x: torch.tensor([1], device=x.device), 1, 1),
        (lambda x: to_device(torch.tensor([1]), x.device), 1, 0),
    ],
)
def test_launches_and_waits_are_counted(compute, launches, waits):
    with pretend_gpu() as counts:
        square = torch.ones(2, 2, device=GPU)
        counts.clear()
        compute(square)
    assert (counts.launches.total(), counts.waits.total()) == (launches, waits)


def test_matrix_products_are_counted_by_their_precision():
    with pretend_gpu() as counts:
        square = torch.ones(2, 2, device=GPU)
        with tf32(True):
            square @ square
        with torch.autocast("cuda", torch.bfloat16):
            square @ square
        square @ square
    assert counts.products == {"tf32": 1, "bfloat16": 1, "float32": 1}


@pytest.mark.usefixtures("without_interpreter")
@pytest.mark.parametrize("family", CASES)
def test_no_product_of_an_update_is_in_plain_float32(family, models, tmp_path):
    *_, case = CASES[family].values()
    counts = count_update(case(family, models), tmp_path, torch.float16)
    assert counts.products and not counts.float32_products


@pytest.mark.parametrize(
    ("family", "name"),
    [(family, name) for family in TOKEN_STEPS for name in CASES[family] if name != "wav2vec2"],
)
def test_a_decoded_token_waits_for_the_host_at_most_once(family, name, models):
    steps = count_tokens(CASES[family][name](family, models))
    assert len(steps) > 1
    assert [waits for _, waits in steps if waits.total() > 1] == []


def test_an_update_of_wmt_hmm_needs_at_most_1500_launches(models, tmp_path):
    workload = RECIPES["wmt-hmm"].workload(models, narrow=True, small_assets=True)
    with with_chunks_of_full_size(workload):
        assert count_update(workload, tmp_path).launches.total() <= 1500


def test_settings_get_their_types_without_pydantic():
    class Layer(unchecked_settings.BaseModel):
        stride: tuple[int, int] = (1, 1)
        rate: unchecked_settings.PositiveFloat | None = None

    class Network(unchecked_settings.BaseModel):
        layers: tuple[Layer, ...] = ()
        name: str = "plain"

    network = Network(layers=[{"stride": [2, 3]}, {"rate": "3e-4"}]).model_copy({"name": "1e3"})
    assert [(each.stride, each.rate) for each in network.layers] == [((2, 3), None), ((1, 1), 3e-4)]
    assert network.name == "1e3"
