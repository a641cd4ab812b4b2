"""A small recurrent model over running text, to test the trainer without any family."""

from functools import partial

import numpy as np
import torch
from torch import nn

from seqmill.data.dataset import Dataset, write_dataset
from seqmill.models.layers.dropout import Dropout
from seqmill.models.model import Loss, Model
from seqmill.training.process_group import ProcessGroup
from seqmill.training.settings import TrainSettings
from seqmill.training.state import Criterion
from seqmill.training.trainer import Trainer

WORDS, WIDTH = 12, 8


class Toy(Model):
    """Predicts the next token. `trouble(model, batch)` may raise, or give a factor on the loss."""

    length_fields = ("tokens",)

    def __init__(self, dropout=0.0, stateful=False, trouble=None):
        super().__init__()
        self.stateful, self.trouble = stateful, trouble
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.input_dropout, self.output_dropout = Dropout(dropout), Dropout(dropout)
        self.rnn = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, WORDS)

    def collate(self, examples):
        rows = [torch.tensor(example["tokens"], dtype=torch.long) for example in examples]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)

    def forward(self, batch, state=None):
        factor = self.trouble and self.trouble(self, batch)
        inputs, labels = self.input_dropout(self.embedding(batch[:, :-1].relu())), batch[:, 1:]
        outputs, last = self.rnn(inputs, None if state is None else state[None])
        logits = self.output(self.output_dropout(outputs))
        total = nn.functional.cross_entropy(logits.mT, labels, reduction="sum")
        count = int((labels >= 0).sum())
        accuracy = {"accuracy": (100 * (logits.argmax(2) == labels).sum(), count)}
        return Loss(total * (factor or 1), count, accuracy, last[0] if self.stateful else None)


def counting(folder, lengths):
    """A dataset of sequences that count upwards."""
    if not folder.exists():
        folder.mkdir(parents=True)
        examples = ({"tokens": (np.arange(n) + i) % WORDS} for i, n in enumerate(lengths))
        write_dataset(examples, folder)
    return Dataset(folder)


def toy_trainer(
    folder, model=None, group=None, lengths=None, measure=None, methods=None, **settings
):
    """A trainer that works in `folder`."""
    lengths = lengths or [3 + index * 7 % 11 for index in range(60)]
    train, dev = counting(folder / "train", lengths), counting(folder / "dev", [5, 9, 4, 8, 12, 7])
    settings = TrainSettings(**{"epochs": 2, "batch_tokens": 48, "learning_rate": 0.02, **settings})
    model = {"stateful": settings.order == "stream", **(model or {})}
    cpu = torch.device("cpu")
    criterion = Criterion(settings.select_by, settings.select_by != "accuracy", measure)
    group = group or ProcessGroup()
    build = partial(Toy, **model)
    return Trainer(build, settings, train, dev, folder, cpu, group, criterion, methods)


def trained(folder, **arguments):
    trainer = toy_trainer(folder, **arguments)
    trainer.run(folder / "out")
    return trainer


def result(folder):
    return (folder / "out" / "model.safetensors").read_bytes()


def assert_same_weights(one, other, tolerance=1e-5):
    torch.testing.assert_close(
        one.model.state_dict(), other.model.state_dict(), atol=tolerance, rtol=0
    )
