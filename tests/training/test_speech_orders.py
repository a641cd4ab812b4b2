import numpy as np
import pytest
import torch

from seqmill.training.batching import Batching
from seqmill.training.optimizer import Optimizer
from seqmill.training.settings import TrainSettings


def passes(count, number, **keys):
    """The lengths in each batch of the first passes. They are 1 to `count`, once each."""
    lengths = np.random.default_rng(0).permutation(count) + 1
    settings = TrainSettings(**{"batch_tokens": None, "max_seqs": 4, **keys})
    batching = Batching(settings, np.arange(count), lengths, lengths)
    return [[lengths[batch].tolist() for batch in batching.epoch(n)] for n in range(number)]


def flat(batches):
    return [length for batch in batches for length in batch]


@pytest.mark.parametrize("order", ["bucketed", "instance_shuffle", "batch_shuffle_clipped"])
def test_sortagrad_sorts_the_first_pass_only(order):
    first, second = passes(30, 2, order=order, sortagrad=True)
    assert flat(first) == list(range(1, 31))
    assert second == passes(30, 2, order=order)[1]
    assert flat(second) != sorted(flat(second))


@pytest.mark.parametrize("limit", [{}, {"max_seqs": None, "batch_tokens": 40}])
@pytest.mark.parametrize("count", [1, 3, 16, 30])
def test_batch_shuffle_gives_each_example_once_beside_its_neighbours(count, limit):
    for batches in passes(count, 12, order="batch_shuffle", **limit):
        assert sorted(flat(batches)) == list(range(1, count + 1))
        assert all(batch == list(range(batch[0], batch[-1] + 1)) for batch in batches)


def test_the_clipped_shuffle_keeps_full_batches_from_any_offset():
    found = passes(30, 30, order="batch_shuffle_clipped")
    assert {min(flat(batches)) for batches in found} == {1, 2, 3, 4}
    for batches in found:
        assert {len(batch) for batch in batches} == {4} and max(flat(batches)) > 26
    assert all(passes(3, 12, order="batch_shuffle_clipped"))


def test_clip_value_limits_each_element_of_the_mean_gradient():
    model = torch.nn.Linear(3, 1, bias=False)
    settings = TrainSettings(clip_norm=None, clip_value=2)
    optimizer = Optimizer(model, settings)
    optimizer.backward(model(torch.tensor([10.0, -50.0, 30.0])).sum())
    optimizer.step(rate=0.1, loss=1, weight=10)
    assert model.weight.grad.tolist() == [[1, -2, 2]]
