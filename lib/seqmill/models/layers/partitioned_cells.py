"""A layer of blocks, each with a cell and a state of its own.

A layer maps inputs [time, blocks, batch, size] and a state [parts, blocks, batch, width] to outputs
[time, blocks, batch, width] and the next state. An LSTM's state has two parts, and a GRU's one.
"""

import torch
from torch import Tensor, nn

from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.gru import gru_states
from seqmill.models.settings.char_rnn import ModelSettings


class FusedLayer(nn.Module):
    """torch's LSTM or GRU."""

    def __init__(self, size: int, settings: ModelSettings) -> None:
        super().__init__()
        self._is_lstm = settings.cell == "fused-lstm"
        cell = nn.LSTM if self._is_lstm else nn.GRU
        self.cells = nn.ModuleList(cell(size, settings.width) for _ in range(settings.blocks))
        self.dropout = Dropout(settings.dropout)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, states = [], []
        for cell, own, parts in zip(self.cells, inputs.unbind(1), state.unbind(1), strict=True):
            parts = parts.contiguous()  # [parts, batch, width]
            output, last = cell(own, parts.split(1) if self._is_lstm else parts)
            outputs.append(output)
            states.append(torch.cat(last) if self._is_lstm else last)
        return self.dropout(torch.stack(outputs, dim=1)), torch.stack(states, dim=1)


class _Projection(nn.Module):
    """W [x, h] + b for each block, with W kept as its rows for x and those for h."""

    def __init__(self, blocks: int, size: int, width: int, out: int, bias: float) -> None:
        super().__init__()
        bound = (6 / (size + width + out)) ** 0.5  # Glorot's, for the whole of W.
        self.of_input = nn.Parameter(torch.empty(blocks, size, out).uniform_(-bound, bound))
        self.of_state = nn.Parameter(torch.empty(blocks, width, out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.full([blocks * out], bias))

    def forward(self, inputs: Tensor) -> Tensor:
        """The terms without h, for all steps."""
        projected = torch.einsum("tpbi,pio->tpbo", inputs, self.of_input)
        bias = self.bias.view(len(self.of_input), 1, -1).to(projected.dtype)
        return projected + bias


class OriginalLayer(nn.Module):
    """TensorFlow's GRU, which resets the state before the product and not, as torch's, after it."""

    def __init__(self, size: int, settings: ModelSettings) -> None:
        super().__init__()
        blocks, width = settings.blocks, settings.width
        self.gates = _Projection(blocks, size, width, 2 * width, bias=1.0)
        self.candidate = _Projection(blocks, size, width, width, bias=0.0)
        self.dropout = Dropout(settings.dropout)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.gates(inputs), self.candidate(inputs)
        weights = self.gates.of_state, self.candidate.of_state
        states = gru_states(projected, weights, state[0], is_relu=False)
        return self.dropout(states), states[-1:]


def recurrent_layer(size: int, settings: ModelSettings) -> nn.Module:
    return (OriginalLayer if settings.cell == "gru" else FusedLayer)(size, settings)
