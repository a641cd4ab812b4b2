"""Every family computes on a GPU what it computes on the CPU.

`make test` runs these on the pretend GPU, and `make test-gpu` on a real one if there is one.
"""

from importlib.util import find_spec

import pytest
import torch

from seqmill.families import RUNNABLE_FAMILIES
from tests.gpu.cases import CASES
from tests.gpu.workloads import first_update, loss_and_gradients, relative_error

ALL_CASES = [(family, name) for family, cases in CASES.items() for name in cases]
HALVES = [torch.bfloat16, torch.float16]
TOLERANCES = {None: 1e-3, torch.bfloat16: 0.15, torch.float16: 0.04}
"""Of the whole gradient. bfloat16 keeps 8 bits of each value, and float16 keeps 11."""


@pytest.fixture(scope="module", params=ALL_CASES, ids="-".join)
def workload(request, models):
    family, name = request.param
    found = CASES[family][name](family, models)
    if found.sections.get("model", {}).get("lora") and not find_spec("peft"):
        pytest.skip("needs the library peft")
    return found


@pytest.fixture(scope="module")
def without_dropout(workload):
    """A GPU draws other random numbers than the CPU."""
    return workload.changed(train={"dropout_schedule": "0,0"})


@pytest.fixture(scope="module")
def on_cpu(without_dropout, tmp_path_factory):
    return loss_and_gradients(without_dropout.trainer(tmp_path_factory.mktemp("cpu")))


def test_every_family_has_a_case():
    assert {family for family, _ in ALL_CASES} == RUNNABLE_FAMILIES.keys()


@pytest.mark.parametrize("half", [None, *HALVES], ids=lambda half: str(half or "float32"))
def test_loss_and_gradient_are_the_cpus(without_dropout, on_cpu, half, gpu, tmp_path):
    loss, gradients = loss_and_gradients(without_dropout.trainer(tmp_path, gpu, half))
    assert loss == pytest.approx(on_cpu[0], rel=TOLERANCES[half] / 4)
    assert relative_error(gradients, on_cpu[1]) < TOLERANCES[half]


def test_bfloat16_on_the_cpu_is_near_float32(without_dropout, on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # It refuses to emulate an LSTM.
    loss, gradients = loss_and_gradients(without_dropout.trainer(tmp_path, half=torch.bfloat16))
    assert loss == pytest.approx(on_cpu[0], rel=TOLERANCES[torch.bfloat16] / 4)
    assert 1e-5 < relative_error(gradients, on_cpu[1]) < TOLERANCES[torch.bfloat16]


def weights_of(trainer):
    return {name: each.detach().cpu().clone() for name, each in trainer.model.named_parameters()}


@pytest.mark.usefixtures("without_interpreter")
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_a_resumed_training_takes_the_same_step(workload, half, gpu, tmp_path):
    def step(trainer):
        before = weights_of(trainer)
        trainer.update(first_update(trainer), 1e-3)
        trainer.settle()
        assert trainer.state.skipped == 0
        return {name: after - before[name] for name, after in weights_of(trainer).items()}

    whole, resumed = (workload.trainer(tmp_path, gpu, half) for _ in range(2))
    step(whole)
    whole._save()
    resumed._resume()
    # CUDA adds in a varying order, and Adam magnifies the rounding of gradients that are near zero.
    assert relative_error(step(resumed), step(whole)) <= (0.05 if gpu.type == "cuda" else 0)


@pytest.mark.usefixtures("without_interpreter")
def test_the_dev_loss_is_the_cpus(workload, gpu, tmp_path):
    trainers = workload.trainer(tmp_path), workload.trainer(tmp_path, gpu, torch.bfloat16)
    wanted, found = (each._validate(each.model.eval()) for each in trainers)
    assert found.keys() == wanted.keys()
    assert found["loss"] == pytest.approx(wanted["loss"], rel=TOLERANCES[torch.bfloat16] / 4)


@pytest.mark.usefixtures("without_interpreter")
def test_search_finds_the_cpus_outputs(workload, gpu):
    found, wanted = workload.outputs(gpu), workload.outputs()
    assert [output.text for output in found] == [output.text for output in wanted]
