import errno
import resource

import pytest
import torch

from seqmill.errors import Interrupted, UserError, explain
from seqmill.training.metrics import read_metrics
from tests.training.toy import result, toy_trainer, trained

WITH_EVERYTHING = {
    "model": {"dropout": 0.2},
    "dropout_schedule": "input*=0,0.4,0",
    "epochs": 5,
    "partition_epoch": 2,
    "accumulate": 2,
    "keep": "average_best",
    "average": 2,
    "log_every": 3,
}
STREAM = {"order": "stream", "max_seqs": 3}


def stop_after(trainer, updates):
    with pytest.raises(Interrupted) as stop:
        trainer.run(trainer.work / "out", lambda: trainer.state.updates >= updates)
    return stop.value


def curves(folder):
    points = read_metrics(folder / "metrics.jsonl")
    return [point[:3] for point in points if not point.key.endswith("per_second")]


@pytest.mark.parametrize(
    "more",
    [
        {},
        STREAM,
        {"order": "laplace:3", "decay": "newbob", "newbob": {"num_epochs": 1}},
        {"optimizer": "muon"},
    ],
    ids=["bucketed", "stream", "newbob", "muon"],
)
def test_stopping_after_every_single_update_changes_nothing(tmp_path, more):
    settings = {**WITH_EVERYTHING, **more}
    updates = trained(tmp_path / "straight", **settings).state.updates
    for update in range(1, updates + 1):
        assert stop_after(toy_trainer(tmp_path / "stopped", **settings), update).advanced
    trained(tmp_path / "stopped", **settings)
    assert result(tmp_path / "stopped") == result(tmp_path / "straight")
    assert curves(tmp_path / "stopped") == curves(tmp_path / "straight")


def test_a_stop_that_saves_nothing_new_has_not_advanced(tmp_path):
    last_of_epoch = trained(tmp_path / "straight").state.epochs[0]["updates"]
    stop_after(toy_trainer(tmp_path / "stopped"), last_of_epoch)
    assert not stop_after(toy_trainer(tmp_path / "stopped"), last_of_epoch).advanced


def test_checkpoints_are_periodic_and_few(tmp_path):
    stored = []

    def look(model, batch):
        stored.append({path.name for path in tmp_path.glob("checkpoints/*")})

    trainer = trained(tmp_path, epochs=4, checkpoint_every="0s", model={"trouble": look})
    assert max(map(len, stored)) <= 4  # Two checkpoints, and the best epoch of each.
    assert len(set().union(*stored)) > trainer.state.updates


def flip_last_byte(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-99], flip_last_byte])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, caplog, damage):
    trained(tmp_path / "straight", **WITH_EVERYTHING)
    for update in (4, 9):
        stop_after(trainer := toy_trainer(tmp_path / "damaged", **WITH_EVERYTHING), update)
    newest = trainer.checkpoints.newest
    newest.write_bytes(damage(newest.read_bytes()))
    (newest.parent / f".{newest.name}.1234.tmp").write_bytes(b"left by a kill while saving")
    with (tmp_path / "damaged/metrics.jsonl").open("a", encoding="utf-8") as metrics:
        metrics.write('\n{"step": 10, "ti')

    trained(tmp_path / "damaged", **WITH_EVERYTHING)
    assert f"{newest.name} is damaged" in caplog.text
    assert result(tmp_path / "damaged") == result(tmp_path / "straight")
    assert curves(tmp_path / "damaged") == curves(tmp_path / "straight")
    assert not list(newest.parent.glob(".*"))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    trained(tmp_path / "straight")
    stop_after(toy_trainer(tmp_path / "full"), 3)
    checkpoints = tmp_path / "full/checkpoints"
    before = {path: path.read_bytes() for path in checkpoints.iterdir()}

    trainer = toy_trainer(tmp_path / "full", checkpoint_every="0s")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # Larger writes now fail.
    try:
        with pytest.raises(OSError) as full:
            trainer.run(tmp_path / "full/out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.value.errno == errno.EFBIG
    assert "no space left to write" in explain(full.value)
    assert {path: path.read_bytes() for path in checkpoints.iterdir()} == before
    trained(tmp_path / "full")
    assert result(tmp_path / "full") == result(tmp_path / "straight")


def test_a_checkpoint_of_another_shape_is_refused_by_name(tmp_path):
    stop_after(toy_trainer(tmp_path), 2)
    trainer = toy_trainer(tmp_path)
    trainer.model.output = torch.nn.Linear(8, 13)
    with pytest.raises(UserError, match=r"`output.bias` is \[12\] there and \[13\].*revision"):
        trainer.run(tmp_path / "out")
