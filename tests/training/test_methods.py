"""Compiling, and the precision with which a training resumes."""

import pytest
import torch

from seqmill.training.checkpoints import Checkpoints
from seqmill.training.methods import Methods
from seqmill.training.process_group import ProcessGroup
from tests.training.test_resume import stop_after
from tests.training.toy import result, toy_trainer, trained

BFLOAT16 = Methods(bfloat16=True)


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr("seqmill.training.methods.cpu_has_bfloat16", lambda: True)


class Layer(torch.nn.Linear):
    def forward(self, rows):
        return torch.nn.functional.linear(rows, self.weight).relu()


def test_a_layer_is_compiled_once_for_all_shapes_and_keeps_its_names():
    model, rows, graphs = torch.nn.ModuleList([Layer(3, 2)]), torch.randn(5, 3), []
    names, wanted = list(model.state_dict()), model[0](rows)

    def as_traced(graph, inputs):  # Generating code would take a minute.
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=as_traced):
        Methods(compiled=True).spread(model, ProcessGroup(), build=None)
        found = [model[0](rows[:count].clone()) for count in (5, 4)]
    assert len(graphs) == 1 and list(model.state_dict()) == names
    torch.testing.assert_close(found[0], wanted)


def test_a_processor_without_bfloat16_stays_with_float32(tmp_path, monkeypatch):
    stop_after(toy_trainer(tmp_path, methods=BFLOAT16), 3)
    monkeypatch.setattr("seqmill.training.methods.cpu_has_bfloat16", lambda: False)
    assert trained(tmp_path, methods=BFLOAT16).half is None


@pytest.mark.parametrize(("first", "later"), [(BFLOAT16, None), (None, BFLOAT16)])
def test_a_resumed_training_keeps_its_precision(tmp_path, first, later):
    trained(tmp_path / "first", methods=first)
    trained(tmp_path / "later", methods=later)
    stop_after(toy_trainer(tmp_path / "cut", methods=first), 3)
    trained(tmp_path / "cut", methods=later)
    assert result(tmp_path / "cut") == result(tmp_path / "first") != result(tmp_path / "later")


def test_a_checkpoint_that_records_no_precision_is_float32_on_a_cpu(tmp_path):
    trained(tmp_path / "whole")
    stop_after(toy_trainer(tmp_path / "cut"), 3)
    checkpoint = Checkpoints(tmp_path / "cut/checkpoints").load_newest()
    del checkpoint.facts["precision"]
    Checkpoints(tmp_path / "cut/checkpoints").save(checkpoint, 3, 0)
    trained(tmp_path / "cut", methods=BFLOAT16)
    assert result(tmp_path / "cut") == result(tmp_path / "whole")
