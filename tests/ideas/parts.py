"""What a user might write."""

import torch
from torch import nn

from seqmill import extend


class Scaled(nn.Module):
    """Wraps any layer, and scales its first result."""

    def __init__(self, old, start=0.5):
        super().__init__()
        self.old, self.scale = old, nn.Parameter(torch.tensor(start))

    def forward(self, *arguments):
        result = self.old(*arguments)
        if isinstance(result, tuple):
            return self.scale * result[0], *result[1:]
        return self.scale * result


class Recency(nn.Module):
    """Attention with a penalty on distance, in the place of `attend`."""

    def __init__(self, old):
        super().__init__()

    def forward(self, queries, keys, values, bias):
        scores = queries @ keys.mT + 0.5 * torch.arange(keys.shape[2])
        return (scores if bias is None else scores + bias).softmax(3) @ values


class Smeared(nn.Module):
    """Mixes each row into the next, which search cannot repeat."""

    def __init__(self, old):
        super().__init__()
        self.old = old

    def forward(self, values):
        return self.old(values).cumsum(0)


class Listed(nn.Module):
    def __init__(self, old):
        super().__init__()
        self.old, self.experts = old, [nn.Linear(2, 2)]


class Shifted(nn.Module):
    """Adds a tensor that is not saved."""

    def __init__(self, old, draw):
        super().__init__()
        self.old, self.shift = old, getattr(torch, draw)(16)

    def forward(self, values):
        return self.old(values) + self.shift


def spectral(old):
    return nn.utils.spectral_norm(nn.Linear(old.in_features, old.out_features))


class OwnTable(nn.Module):
    def __init__(self, old):
        super().__init__()
        self.words = nn.Embedding(*old.table.shape)

    def forward(self, tokens, positions, length):
        return self.words(tokens)


def lowest(model, batch, outputs):
    return min(output.min() for output in outputs.values())


def squares(model, batch, outputs, power=2):
    return sum(output.pow(power).sum() for output in outputs.values())


def unsummed(model, batch, outputs):
    return torch.zeros(3)


class Probe(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def forward(self, model, batch, outputs):
        return self.linear(outputs["decoder.norm"]).square().sum()


class Tracker(nn.Module):
    """A loss term whose weight follows the size of a layer's output."""

    def __init__(self):
        super().__init__()
        self.size = nn.Parameter(torch.zeros(()))

    def forward(self, model, batch, outputs):
        [output] = outputs.values()
        first = output[0] if isinstance(output, tuple) else output
        return (first.abs().mean() - self.size).square()


def length(outputs, items):
    return [len(output) for output in outputs]


class Brevity(extend.Metric):
    lower_is_better = True

    def statistics(self, outputs, items):
        return [[len(output), 1] for output in outputs]

    def score(self, totals, count):
        return totals[0] / totals[1]


def too_few(outputs, items):
    return [1.0]


def one_number(outputs, items):
    return 1.0


def two_each(outputs, items):
    return [[1, 2] for _ in outputs]


def not_a_number(outputs, items):
    return [0.0, float("nan"), *[0.0] * (len(items) - 2)]
