"""What a user might write for a pretrained model."""

import torch
from torch import nn


class Adapter(nn.Module):
    """Adds a small random linear map of any layer's output."""

    def __init__(self, old, width=32, size=0.1):
        super().__init__()
        self.old, self.weight = old, nn.Parameter(size * torch.randn(width, width))

    def forward(self, *arguments, **keywords):
        states = self.old(*arguments, **keywords)
        return states + states @ self.weight


def fresh(old):
    """Its weights have the names of the pretrained ones."""
    return nn.Linear(old.in_features, old.out_features)


class Smeared(nn.Module):
    """Mixes each position into the later ones, which a search with a cache cannot repeat."""

    def __init__(self, old):
        super().__init__()
        self.old = old

    def forward(self, states):
        return self.old(states).cumsum(1)


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 1)

    def forward(self, model, batch, outputs):
        return sum(self.linear(each).square().sum() for each in outputs.values())
