"""A model with data to train on, without a pipeline, a corpus or the network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from seqmill.data.dataset import Dataset
from seqmill.data.part import Assets
from seqmill.engine.trained.network import load_model, new_model
from seqmill.families.family import Family
from seqmill.settings import checked, merged
from seqmill.training.methods import Methods
from seqmill.training.process_group import ProcessGroup
from seqmill.training.tally import loss_and_weight
from seqmill.training.trainer import Trainer

CPU = torch.device("cpu")


class Examples(Dataset):
    """A dataset in memory."""

    def __init__(self, examples):
        self._count, self.values, self._offsets = len(examples), {}, {}
        for name in examples[0]:
            arrays = [example[name] for example in examples]
            self.values[name] = np.concatenate(arrays)
            self._offsets[name] = np.cumsum([0, *map(len, arrays)])


@dataclass
class Workload:
    family: Family
    sections: dict[str, Any]
    assets: Assets
    examples: list
    weights: Path | None = None
    """Trained ones. Without, they are random."""

    @property
    def settings(self):
        return checked(self.family.settings, self.sections)

    def changed(self, **sections):
        return replace(self, sections=merged(self.sections, sections))

    @torch.no_grad()
    def build(self):
        """The model on the CPU, with the same weights each time."""
        if self.weights:
            return load_model(self.family, self.settings, self.assets, self.weights).train()
        torch.default_generator.manual_seed(1)
        model = new_model(self.family, self.settings, self.assets)
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():  # It would stop the gradient of all below it.
                weight.normal_(std=weight.shape[-1] ** -0.5)
        return model.train()

    def trainer(self, work, device=CPU, half=None, group=None, **methods):
        """`half` is the type of mixed precision, or None for float32."""
        work.mkdir(parents=True, exist_ok=True)
        data, group, train = Examples(self.examples), group or ProcessGroup(), self.settings.train
        with patch("seqmill.training.methods.half_type", lambda *_: half):
            return Trainer(
                self.build, train, data, data, work, device, group, methods=Methods(**methods)
            )

    def outputs(self, device=CPU):
        """What the family's search makes of the examples."""
        model = self.build().to(device).eval()
        return list(self.family.build_search(model, self.settings, self.assets).run(self.examples))


def first_update(trainer):
    return next(trainer.train_feed.updates(0, 0, threads=0))


def loss_and_gradients(trainer):
    """Of the trainer's first update: the loss, and by name each parameter's gradient on the CPU."""
    trainer.dropout.advance_to(0)
    trainer._start_update()
    batches = first_update(trainer)
    found, _ = trainer.passes.run(trainer.train_feed, batches, None, torch.Tensor.backward)
    named = trainer.model.named_parameters()
    loss = float(loss_and_weight(found, trainer.device)[0])
    return loss, {n: p.grad.to_dense().cpu() for n, p in named if p.grad is not None}


def relative_error(found, wanted):
    """Of two dicts of tensors, each taken as one vector."""
    assert found.keys() == wanted.keys()
    errors = torch.stack([(found[name] - wanted[name]).norm() for name in wanted])
    return float(errors.norm() / torch.stack([each.norm() for each in wanted.values()]).norm())
