import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.batches import fill_batches
from seqmill.data.dataset import Dataset, write_dataset
from seqmill.training.batching import Batching
from seqmill.training.settings import TrainSettings

LENGTHS = np.random.default_rng(0).integers(1, 40, 1003).astype(np.int32)


def batching(**settings):
    return Batching(TrainSettings(**settings), np.arange(len(LENGTHS)), LENGTHS, LENGTHS)


def order_of(batches):
    return np.concatenate(list(batches))


@given(st.lists(st.integers(1, 60), min_size=1), st.integers(1, 100), st.integers(1, 9))
def test_batches_are_filled_greedily_within_both_limits(sizes, max_tokens, max_seqs):
    expected = [[]]
    for index in range(len(sizes)):
        grown = [*expected[-1], index]
        fits = len(grown) * max(sizes[i] for i in grown) <= max_tokens and len(grown) <= max_seqs
        if fits or not expected[-1]:
            expected[-1] = grown
        else:
            expected.append([index])
    batches = fill_batches(np.arange(len(sizes)), np.array(sizes), max_tokens, max_seqs)
    assert [batch.tolist() for batch in batches] == expected


@pytest.mark.parametrize("order", ["bucketed", "random", "file", "sorted_reverse", "laplace:7"])
def test_the_parts_of_a_pass_hold_each_example_once(order):
    epochs = batching(order=order, partition_epoch=4, batch_tokens=200)
    parts = [order_of(epochs.epoch(epoch)) for epoch in range(4, 8)]
    assert [len(part) for part in parts] == [251, 251, 251, 250]
    assert sorted(np.concatenate(parts)) == list(range(1003))


def test_the_order_depends_on_seed_and_pass_alone():
    first = batching(seed=1)
    assert np.array_equal(order_of(first.epoch(3)), order_of(batching(seed=1).epoch(3)))
    assert not np.array_equal(order_of(first.epoch(3)), order_of(first.epoch(4)))
    assert not np.array_equal(order_of(first.epoch(3)), order_of(batching(seed=2).epoch(3)))


@pytest.mark.parametrize("order", ["laplace:4", "laplace:.250"])
def test_laplace_lengths_rise_and_fall_by_turns(order):
    lengths = LENGTHS[order_of(batching(order=order).epoch(0))]
    for number, part in enumerate(np.split(lengths, [250, 501, 752])):
        assert part.tolist() == sorted(part, reverse=number % 2 == 1)
        assert len(set(part)) > 30


def test_laplace_can_keep_a_shuffle_for_several_passes():
    orders = [order_of(batching(order="laplace:4:2").epoch(epoch)).tolist() for epoch in range(3)]
    assert orders[0] == orders[1] != orders[2]


def test_bucketed_batches_have_little_padding():
    batches = list(batching(batch_tokens=200).epoch(0))
    assert sum(len(batch) * LENGTHS[batch].max() for batch in batches) < 1.05 * LENGTHS.sum()


def test_a_dataset_is_mapped_and_gives_back_what_was_written(tmp_path):
    examples = [
        {"ids": np.arange(n, dtype=np.uint16), "frames": np.full((n % 3, 2), n, np.float32)}
        for n in range(1500)
    ]
    write_dataset(iter(examples), tmp_path)
    dataset = Dataset(tmp_path)
    assert dataset.lengths("ids").tolist() == list(range(1500))
    assert isinstance(dataset.values["ids"].base, np.memmap)
    for index in (0, 1, 1023, 1024, 1499):
        np.testing.assert_equal(dataset[index], examples[index])
