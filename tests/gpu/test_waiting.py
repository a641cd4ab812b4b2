"""The host keeps ahead of the GPU, which also decides by itself whether to skip an update."""

import pytest
import torch

from seqmill.training.divergence import DivergenceError
from tests.gpu.cases import CASES
from tests.gpu.counting import count_update
from tests.gpu.workloads import first_update

LOSSES_THAT_WAIT = {
    "hmm": "asks whether a normaliser has underflowed",
    "deepspeech2": "has CTC, whose lengths torch wants on the host",
    "four-heads": "has CTC",
    "wav2vec2": "has CTC",
}


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="only the pretend GPU counts")
@pytest.mark.parametrize(
    ("family", "name"),
    [(f, n) for f in CASES for n in CASES[f] if not any(k in f + n for k in LOSSES_THAT_WAIT)],
)
def test_an_update_between_log_lines_does_not_wait(family, name, models, tmp_path):
    waits = count_update(CASES[family][name](family, models), tmp_path).waits
    assert not [place for place in waits if not place.startswith("transformers.masking_utils")]


@pytest.mark.parametrize("half", [None, torch.float16], ids=str)
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "adagrad"])
def test_an_update_that_is_not_finite_changes_nothing(optimizer, half, models, gpu, tmp_path):
    train = {"optimizer": optimizer, "weight_decay": 0.1, "max_change": {"total": 0.5}}
    workload = CASES["deepspeech2"]["simple"]("deepspeech2", models).changed(train=train)
    trainer = workload.trainer(tmp_path, gpu, half)

    def tensors():
        found = trainer.model.state_dict() | trainer.optimizer.state()[0]
        return {name: each.cpu().clone() for name, each in found.items() if each.ndim}

    trainer.update(first_update(trainer), 0.01)
    before, [batch] = tensors(), first_update(trainer)
    batch.collated.features[0, 0, 0] = torch.nan
    trainer.update([batch], 0.01)
    torch.testing.assert_close(tensors(), before, atol=1e-8, rtol=0)
    assert trainer.state.skipped == 0, "the host has yet to learn of it"
    trainer.settle()
    assert trainer.state.skipped == 1
    assert not half or trainer.optimizer.state()[1]["scale"] == 8


def test_a_divergence_is_reported_with_the_number_of_its_update(models, gpu, tmp_path):
    workload = CASES["char-rnn"]["fused-lstm"]("char-rnn", models).changed(train={"log_every": 25})
    trainer = workload.trainer(tmp_path, gpu)
    batches = first_update(trainer)
    for _ in range(2):
        trainer.update(batches, 0.01)
    trainer.model.output.bias.detach().fill_(torch.nan)
    with pytest.raises(DivergenceError, match="20 updates in a row, up to update 22"):
        for _ in range(23):
            trainer.update(batches, 0.01)
