"""An ensemble of trained models, whose probabilities are averaged during search."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.models.model import Model


class Ensemble(nn.Module):
    """Models of one family that read the same examples. The family's search combines them."""

    def __init__(self, members: Sequence[Model]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.length_fields = members[0].length_fields


def members_of(model: nn.Module) -> list[Any]:
    """A single model is an ensemble of one."""
    return list(model.members) if isinstance(model, Ensemble) else [model]


def log_mean_exp(log_probabilities: Sequence[Tensor]) -> Tensor:
    """The log of the members' mean probability. Identical members give exactly their own value."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    stacked = torch.stack(list(log_probabilities))
    # The clamp is for tokens that every member rules out, where -inf minus -inf would be NaN.
    peak = stacked.amax(0).clamp_(min=torch.finfo(stacked.dtype).min)
    return stacked.sub_(peak).exp_().mean(0).log_().add_(peak)
