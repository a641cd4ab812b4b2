"""BPE-dropout as the trainer applies it."""

import numpy as np
import pytest
import torch

from seqmill.data.dataset import Dataset, write_dataset
from seqmill.errors import Interrupted
from seqmill.families.transformer import TransformerFamily, TransformerSettings
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer
from tests.training.toy import result


@pytest.fixture
def trainer(tmp_path, assets, examples):
    (tmp_path / "data").mkdir()
    write_dataset(iter(examples), tmp_path / "data")
    data = Dataset(tmp_path / "data")

    def trainer(name, **bpe):
        settings = TransformerSettings(
            bpe=bpe,
            model={"layers": 1, "width": 8, "heads": 2, "feed_forward": 8},
            train={"epochs": 2, "max_seqs": 3},
        )
        (tmp_path / name).mkdir(exist_ok=True)
        return Trainer(
            lambda: TransformerFamily().build_model(settings, assets),
            settings.train,
            *(data, data, tmp_path / name, torch.device("cpu"), ProcessGroup()),
        )

    return trainer


@pytest.mark.parametrize(
    ("bpe", "varying"),
    [
        ({"dropout": 0.3}, [True, True]),
        ({"dropout": 0.3, "target_dropout": 0}, [True, False]),
        ({"target_dropout": 0.3}, [False, True]),
    ],
)
def test_each_epoch_cuts_the_chosen_sides_anew_and_scoring_does_not(trainer, bpe, varying):
    def tokens(of, epoch):
        return [side.tokens.tolist() for side in of.train_feed.collate(np.arange(7), epoch)]

    sampling = trainer("sampling", **bpe)
    assert [
        a != b for a, b in zip(tokens(sampling, 0), tokens(sampling, 1), strict=True)
    ] == varying
    assert tokens(sampling, None) == tokens(trainer("plain"), 0)


def test_a_resumed_training_draws_the_same_subwords(trainer, tmp_path):
    trainer("straight", dropout=0.3).run(tmp_path / "straight/out")
    stopped = trainer("stopped", dropout=0.3)
    with pytest.raises(Interrupted):
        stopped.run(tmp_path / "stopped/out", lambda: stopped.state.updates == 4)
    trainer("stopped", dropout=0.3).run(tmp_path / "stopped/out")
    assert result(tmp_path / "stopped") == result(tmp_path / "straight")
