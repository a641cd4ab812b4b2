"""Bidirectional layers over the real frames of a batch, so that padding changes nothing."""

import warnings

import torch
from torch import Tensor, nn

from seqmill.models.hardware.devices import is_gpu
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.gru import gru_states
from seqmill.models.layers.recurrence import Recurrence
from seqmill.models.settings.deepspeech2 import ModelSettings

RELU_CEILING = 24.0


def clipped_relu(values: Tensor) -> Tensor:
    return nn.functional.hardtanh(values, 0.0, RELU_CEILING)


class Layout:
    """Where the real frames [frames, size] of a batch lie in a padded [time, batch, size].

    For the backward direction each utterance is reversed within its own length. Its padding then
    comes last too, and torch's fastest kernels, which take no lengths, give the right states.
    """

    def __init__(self, lengths: Tensor, time: int) -> None:
        self._shape = (time, len(lengths))
        step, row = (torch.arange(time, device=lengths.device)[:, None] < lengths).nonzero().T
        self._places = [each * len(lengths) + row for each in (step, lengths[row] - 1 - step)]

    def pad(self, frames: Tensor, direction: int = 0) -> Tensor:
        padded = frames.new_zeros(self._shape[0] * self._shape[1], frames.shape[1])
        return padded.index_copy_(0, self._places[direction], frames).unflatten(0, self._shape)

    def unpad(self, padded: Tensor, direction: int = 0) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places[direction])


class FrameNorm(nn.BatchNorm1d):
    """Batch norm over [frames, size]. One frame has no variance, and takes the running one."""

    def forward(self, frames: Tensor) -> Tensor:
        if len(frames) > 1:
            return super().forward(frames)
        moments = self.running_mean, self.running_var
        return nn.functional.batch_norm(frames, *moments, self.weight, self.bias, eps=self.eps)


class FusedLayer(nn.Module):
    """torch's LSTM or GRU. Their input projection is hidden, so batch norm comes before it."""

    def __init__(self, size: int, settings: ModelSettings) -> None:
        super().__init__()
        cell = nn.LSTM if settings.cell == "fused-lstm" else nn.GRU
        self.norm = FrameNorm(size)
        self.dropout = Dropout(settings.dropout)
        self.directions = nn.ModuleList(cell(size, settings.width) for _ in range(2))

    def forward(self, frames: Tensor, layout: Layout) -> Tensor:
        """[frames, size] -> [frames, 2 * width]"""
        frames = self.dropout(self.norm(frames))
        states = [
            layout.unpad(cell(layout.pad(frames, direction))[0], direction)
            for direction, cell in enumerate(self.directions)
        ]
        return torch.cat(states, dim=1)


class OriginalLayer(nn.Module):
    """The original's simple cell or GRU, which batch-normalise their projected input."""

    def __init__(self, size: int, settings: ModelSettings) -> None:
        super().__init__()
        width, self._is_gated = settings.width, settings.cell == "gru"
        projected = 3 * width if self._is_gated else width
        is_shared = settings.share_input_weights and not self._is_gated
        self.dropout = Dropout(settings.dropout)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(size, projected, bias=False), FrameNorm(projected))
            for _ in range(1 if is_shared else 2)
        )
        self.recurrence = nn.Parameter(torch.randn(2, width, projected) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(2 * projected))

    def forward(self, frames: Tensor, layout: Layout) -> Tensor:
        """[frames, size] -> [frames, 2 * width]"""
        frames = self.dropout(frames)
        projected = [projection(frames) for projection in self.projections]
        inputs = torch.stack([layout.pad(projected[0], 0), layout.pad(projected[-1], 1)], dim=1)
        inputs = inputs + self.bias.view(2, 1, -1).to(inputs.dtype)  # [time, 2, batch, projected]
        states = self._gru(inputs) if self._is_gated else self._simple(inputs)
        return torch.cat([layout.unpad(states[:, side], side) for side in range(2)], dim=1)

    def _simple(self, inputs: Tensor) -> Tensor:
        if is_gpu(inputs):
            # cuDNN's cell has no ceiling, and so is the same only while no state reaches it.
            sides = map(_unclipped_by_cudnn, inputs.unbind(1), self.recurrence)
            if (unclipped := torch.stack(list(sides), dim=1)).amax() < RELU_CEILING:
                return unclipped
        recur = Recurrence(inputs, self.recurrence)
        states = [inputs.new_zeros(inputs.shape[1:])]  # Each [2, batch, width].
        for _ in range(len(inputs)):
            states.append(clipped_relu(recur(states[-1])))
        return torch.stack(states[1:])

    def _gru(self, inputs: Tensor) -> Tensor:
        width = self.recurrence.shape[1]

        def gates_and_candidate(values: Tensor) -> tuple[Tensor, Tensor]:
            # The original's update gate comes first, and is the share of the state to replace.
            update, reset, candidate = values.split(width, dim=-1)
            return torch.cat([reset, -update], dim=-1), candidate

        projected, weights = map(gates_and_candidate, (inputs, self.recurrence))
        state = inputs.new_zeros(*inputs.shape[1:3], width)
        return gru_states(projected, weights, state, is_relu=True)


def _unclipped_by_cudnn(inputs: Tensor, weight: Tensor) -> Tensor:
    """[time, batch, width]: each state is relu(input + state before @ weight)."""
    unchanged = torch.eye(len(weight), dtype=inputs.dtype, device=inputs.device)
    weights, state = [unchanged, weight.T.to(inputs).contiguous()], torch.zeros_like(inputs[:1])
    options = {"has_biases": False, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single")
        return torch.rnn_relu(  # type: ignore[call-overload]
            inputs, state, weights, **options, train=torch.is_grad_enabled(), batch_first=False
        )[0]


def recurrent_layer(size: int, settings: ModelSettings) -> nn.Module:
    return (FusedLayer if settings.cell.startswith("fused") else OriginalLayer)(size, settings)
