"""Two processes over gloo, replicated or sharded, train as one does."""

import pytest
import torch
from safetensors.torch import load, load_file
from torch import nn

import seqmill.training.sharding  # noqa: F401 (once, and not in each fork)
from seqmill.models.model import Loss
from seqmill.training.methods import Methods
from seqmill.training.process_group import ProcessGroup
from tests.gpu.cases import CASES, pretrained
from tests.gpu.workloads import first_update, relative_error
from tests.huggingface import tiny
from tests.training.test_resume import STREAM, stop_after
from tests.training.toy import Toy, assert_same_weights, result, toy_trainer, trained

pytestmark = pytest.mark.slow

# A larger epsilon, as Adam would blow up the rounding of gradients that are nearly zero.
ADAM = {"epsilon": 1e-2, "warmup": 0, "learning_rate": 0.01}
# Of three examples, a second batch has one, so one process has none.
TRAIN = {"epochs": 2, "dropout_schedule": "0,0", "keep": "last", "may_diverge": True}


def in_two_processes(folder, work):
    def take_part(rank):
        torch.set_num_threads(1)
        meeting = f"file://{folder}/meeting"
        torch.distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)
        work(ProcessGroup(rank, 2))
        torch.distributed.barrier()

    context = torch.multiprocessing.get_context("fork")
    processes = [context.Process(target=take_part, args=(rank,)) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]
    (folder / "meeting").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.mark.parametrize(("family", "name"), [(f, n) for f, cases in CASES.items() for n in cases])
def test_every_family_reaches_the_weights_of_one_process(family, name, models, tmp_path):
    workload = CASES[family][name](family, models)
    if name == "wav2vec2":  # Its group norm sees the padding, and its masks are a kind of dropout.
        workload = pretrained(tiny.wav2vec2, [32] * 3, "abcd")(family, models)
        workload = workload.changed(
            model={"config": {"apply_spec_augment": False, "layerdrop": 0.0}}
        )
    train = workload.settings.train
    changes = TRAIN | (ADAM if train.optimizer != "adagrad" else {})
    workload = workload.changed(
        train=changes | ({} if train.order == "stream" else {"max_seqs": 2})
    )
    alone = workload.trainer(tmp_path / "alone")
    start = {name: each.clone() for name, each in alone.model.state_dict().items()}
    alone.run(tmp_path / "alone/out")

    def train_both_ways(group):
        for sharded in (False, True):
            work = tmp_path / str(sharded)
            trainer = workload.trainer(work, group=group, sharded=sharded)
            trainer.run(work / "out")
            tuned = (getattr(each._whole_model(), "is_fine_tuned", 0) for each in (trainer, alone))
            assert len(set(tuned)) == 1
            if not has_batch_norm:
                dev = [each.state.epochs[-1]["dev"]["loss"] for each in (trainer, alone)]
                assert dev[0] == pytest.approx(dev[1], rel=1e-3)

    def change_in(folder):
        weights = load_file(tmp_path / folder / "out/model.safetensors")
        return {name: (each - start[name]).float() for name, each in weights.items()}

    has_batch_norm = any(
        isinstance(m, nn.modules.batchnorm._BatchNorm) for m in alone.model.modules()
    )
    in_two_processes(tmp_path, train_both_ways)
    assert relative_error(change_in("True"), change_in("False")) < 1e-3
    assert has_batch_norm or relative_error(change_in("False"), change_in("alone")) < 1e-3


def test_a_sharded_process_holds_little_over_half(models, tmp_path):
    workload = CASES["transformer"]["hmm"]("transformer", models)

    def bytes_held(trainer):
        trainer.update(first_update(trainer), 0.01)
        weights = [getattr(each, "_local_tensor", each) for each in trainer.model.parameters()]
        states = [each.values() for each in trainer.optimizer._rules[""].state.values()]
        tensors = [*weights, *trainer.optimizer.parameters, *(t for each in states for t in each)]
        storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}
        return sum(storage.nbytes() for storage in storages.values())

    def check(group):
        assert bytes_held(workload.trainer(tmp_path, group=group, sharded=True)) < 0.55 * whole

    whole = bytes_held(workload.trainer(tmp_path))
    in_two_processes(tmp_path, check)


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "adagrad"])
def test_a_stream_resumes_with_any_number_of_processes_sharded_or_not(tmp_path, optimizer):
    settings = {**STREAM, "optimizer": optimizer, "max_change": {"total": 0.1}}
    alone, work = trained(tmp_path / "alone", **settings), tmp_path / "group"
    stop_after(toy_trainer(work, **settings), 2)

    def go_on(group):
        for sharded, updates in ((True, 4), (False, 6), (True, 8)):
            trainer = toy_trainer(work, group=group, methods=Methods(sharded), **settings)
            stop_after(trainer, updates)
            group.gather("written")

    in_two_processes(tmp_path, go_on)
    assert_same_weights(trained(work, **settings), alone)


class Choosy(Toy):
    """Each example takes one of the first two layers, and none takes the third."""

    def __init__(self):
        super().__init__()
        self.choices = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, batch, state=None):
        embedded = self.embedding(batch[:, 0])
        rows = zip(embedded, batch[:, 0].tolist(), strict=True)
        total = sum(self.choices[first % 2](row).square().sum() for row, first in rows)
        return Loss(total, len(batch))


def test_layers_that_are_chosen_by_example_or_never_used_train_as_in_one_process(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("tests.training.toy.Toy", lambda **_: Choosy())
    settings = {"max_seqs": 2, "weight_decay": 0.1, "epochs": 1, "lengths": [4] * 9}
    trained(tmp_path / "alone", **settings)
    toy_trainer(tmp_path / "group", **settings)  # Writes the data.
    in_two_processes(
        tmp_path,
        lambda group: trained(tmp_path / "group", group=group, methods=Methods(True), **settings),
    )
    torch.testing.assert_close(*(load(result(tmp_path / each)) for each in ("group", "alone")))


def test_a_layer_that_layerdrop_skips_in_one_process_leaves_none_waiting(models, tmp_path):
    workload = CASES["huggingface-speech"]["whisper"]("huggingface-speech", models)
    workload = workload.changed(model={"config": {"encoder_layerdrop": 0.5}}, train={"epochs": 4})

    def train(group):
        for sharded in (False, True):
            trainer = workload.trainer(tmp_path / str(sharded), group=group, sharded=sharded)
            trainer.run(trainer.work / "out")
            assert len(trainer.state.epochs) == 4

    in_two_processes(tmp_path, train)
