"""Merging the batches of an update on a GPU, and keeping them within its memory."""

import pytest
import torch

from seqmill.models.hardware.memory import is_out_of_memory
from seqmill.models.own_parts import OwnParts
from seqmill.training.feed import Feed
from seqmill.training.process_group import ProcessGroup
from seqmill.training.settings import TrainSettings
from tests.gpu.cases import CASES
from tests.gpu.pretend import GPU, pretend_gpu
from tests.gpu.workloads import CPU, Examples, first_update, loss_and_gradients, relative_error
from tests.training.toy import Toy, counting, toy_trainer


class MergingToy(Toy):
    merges_batches = True


def feed_of(lengths, tmp_path, model, device=GPU, **settings):
    settings = {"order": "file", "batch_tokens": 24, "accumulate": 3, **settings}
    data = counting(tmp_path / "data", lengths)
    return Feed("train", data, model.to(device), TrainSettings(**settings), ProcessGroup())


def rows_by_update(feed, skip=0, threads=0):
    return [[len(batch.examples) for batch in each] for each in feed.updates(0, skip, threads)]


@pytest.mark.parametrize("threads", [0, 2])
def test_an_updates_batches_are_merged_but_never_those_of_two(tmp_path, threads):
    with pretend_gpu():
        feed = feed_of([6] * 30, tmp_path, MergingToy())
        assert rows_by_update(feed, threads=threads) == [[12], [12], [6]]
        assert rows_by_update(feed, skip=6, threads=threads) == [[6]]


def test_batches_of_unlike_lengths_are_not_merged(tmp_path):
    with pretend_gpu():
        feed = feed_of([3] * 8 + [24] + [4] * 6, tmp_path, MergingToy())
        assert rows_by_update(feed) == [[14, 1]]


@pytest.mark.parametrize("reason", ["the CPU", "the model", "a stream", "own parts"])
def test_what_keeps_batches_apart(tmp_path, reason):
    model = Toy() if reason == "the model" else MergingToy()
    if reason == "own parts":
        vars(model)["_own_parts"] = OwnParts(["output"])
    stream = {"order": "stream", "max_seqs": 4} if reason == "a stream" else {}
    with pretend_gpu():
        feed = feed_of([6] * 30, tmp_path, model, CPU if reason == "the CPU" else GPU, **stream)
        assert rows_by_update(feed)[0] == [4, 4, 4]


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("transformer", "softmax"),
        ("conformer", "four-heads"),
        ("tdnn-lstm", "lf-mmi"),
        ("tree-lstm", "adagrad"),
    ],
)
def test_the_families_that_are_compared_with_the_cpu_do_merge(family, name, models):
    """So test_families.py shows that merged batches give the gradient of separate ones."""
    workload = CASES[family][name](family, models)
    data, settings = Examples(workload.examples), workload.settings.train
    with pretend_gpu():
        feed = Feed("train", data, workload.build().to(GPU), settings, ProcessGroup())
        assert [batch.count for batch in next(feed.updates(0, 0, 0))] == [2]


def test_a_merged_batch_that_does_not_fit_is_split_and_not_formed_again(models, tmp_path, caplog):
    workload = CASES["tree-lstm"]["adagrad"]("tree-lstm", models)

    def memory_for_two_trees(model, arguments):
        if len(arguments[0].roots) > 2:
            raise torch.OutOfMemoryError

    with pretend_gpu():
        trainer = workload.trainer(tmp_path, GPU)
        trainer.model.register_forward_pre_hook(memory_for_two_trees)
        for expected in ([2], [1, 1]):
            batches = first_update(trainer)
            assert [batch.count for batch in batches] == expected
            trainer.update(batches, 0.1)
    assert trainer.state.batch == 4 and caplog.text.count("out of memory") == 1


def test_a_conformers_batch_that_does_not_fit_gives_the_same_gradient_in_pieces(
    models, tmp_path, caplog, without_interpreter
):
    workload = CASES["conformer"]["four-heads"]("conformer", models)
    workload = workload.changed(train={"dropout_schedule": "0,0"})

    def memory_for_one_utterance(layer, arguments):
        if len(arguments[0]) > 1:  # By now, the other heads have done their work.
            raise torch.OutOfMemoryError

    with pretend_gpu():
        whole, tight = (workload.trainer(tmp_path, GPU) for _ in range(2))
        layer = tight.model.heads["transducer"].from_encoder
        layer.register_forward_pre_hook(memory_for_one_utterance)
        found, wanted = loss_and_gradients(tight), loss_and_gradients(whole)
    assert "out of memory" in caplog.text
    assert found[0] == pytest.approx(wanted[0]) and relative_error(found[1], wanted[1]) < 1e-4


def test_weights_are_cast_once_for_batches_that_stay_apart(models, tmp_path):
    workload = CASES["char-rnn"]["fused-lstm"]("char-rnn", models)
    cast = []

    def note_cast_weight(layer, inputs):
        # Autocast casts both factors, and the product keeps the right one for the backward pass.
        left = torch.ones(1, len(layer.weight), device=GPU, requires_grad=True)
        cast.append(torch.mm(left, layer.weight).grad_fn._saved_mat2)

    with pretend_gpu():
        trainer = workload.changed(train={"accumulate": 2}).trainer(tmp_path, GPU, torch.bfloat16)
        trainer.model.output.register_forward_pre_hook(note_cast_weight)
        for _ in range(2):
            trainer.update(first_update(trainer), 0.1)
    first, second, after_update, _ = cast
    assert first.dtype == torch.bfloat16 and first is second and first is not after_update


def test_a_size_that_ran_out_of_memory_is_not_tried_again(tmp_path, caplog):
    def memory_for_30_tokens(model, batch):
        if batch.numel() > 30:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")

    trainer = toy_trainer(tmp_path, {"trouble": memory_for_30_tokens}, lengths=[6] * 40)
    trainer._train_epoch()
    assert trainer.state.updates == 5 and caplog.text.count("out of memory") == 1


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_the_errors_of_cudas_libraries_are_told_apart(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected
