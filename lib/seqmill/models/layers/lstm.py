"""The projected LSTM with peepholes, and dropout on its gates (Cheng et al., 2017)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.models.hardware.devices import without_autocast
from seqmill.models.hardware.kernels import kernel_works, trial_values
from seqmill.models.layers.dropout import Dropout
from seqmill.models.settings.tdnn_lstm import ModelSettings

# The four parts of a gate tensor, [..., 4, cells]. Masks and peepholes have the first three.
INPUT, FORGET, OUTPUT, CANDIDATE = range(4)


class GateDropout(Dropout):
    """Makes the factors on the input, forget and output gates, each with draws of its own."""

    kept: Tensor

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings.dropout)
        self._size = 1 if settings.dropout_per == "frame" else settings.cells
        self._is_inverted = settings.dropout_scaling == "inverted"
        # Stored with the weights, because they may stem from any point of a schedule.
        self.register_buffer(
            "kept", torch.tensor(1.0 if self._is_inverted else 1 - settings.dropout)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """[time, batch, 3, cells or 1] for inputs [time, batch, ...]."""
        if not self.training:
            return self.kept.expand(*inputs.shape[:2], 3, 1)
        if not self._is_inverted:
            self.kept.fill_(1 - self.proportion)
        ones = self.kept.new_ones(*inputs.shape[:2], 3, self._size if self.active else 1)
        masks = super().forward(ones)
        return masks if self._is_inverted else masks.sign_()


class Lstm(nn.Module):
    inlined = ("gates", "projection")

    def __init__(self, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        cells, self._recurrent_size = settings.cells, settings.recurrent
        self.gates = nn.Linear(input_size + settings.recurrent, 4 * cells)
        self.peepholes = nn.Parameter(torch.zeros(3, cells))
        self.projection = nn.Linear(cells, settings.projection)
        self.dropout = GateDropout(settings)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From [time, batch, in] to [time, batch, projection], and each frame's saturation."""
        size = self._recurrent_size
        of_inputs, of_recurrent = self.gates.weight.split([inputs.shape[2], size], dim=1)
        gates = nn.functional.linear(inputs, of_inputs, self.gates.bias)
        projection, bias = self.projection.weight[:size], self.projection.bias[:size]
        num_cells = projection.shape[1]
        trial = partial(_trial, num_cells, gates.dtype, gates.device)
        steps = _by_kernels if kernel_works("the LSTM", gates, num_cells, trial) else _by_torch
        with without_autocast(inputs.device):
            hidden, saturation = steps(
                gates, of_recurrent, self.peepholes, projection, bias, self.dropout(inputs)
            )
        return self.projection(hidden), saturation


def _by_torch(from_inputs: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    """Takes what `_Steps` takes. It computes in float32 even under mixed precision."""
    dtype = torch.promote_types(from_inputs.dtype, torch.float32)
    return _Steps.apply(*(each.to(dtype) for each in (from_inputs, *others)))


def _by_kernels(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    from seqmill.models.layers.lstm_kernels import run_steps

    hidden, gates, cells = run_steps(*inputs)
    return hidden, _saturation(gates, cells[1:].tanh())


def _trial(
    num_cells: int, dtype: torch.dtype, device: torch.device
) -> tuple[list[Tensor], list[Tensor]]:
    """The kernels' and the plain code's results and gradients, on a few random frames."""
    frames, size = (3, 2), 8  # [time, batch], and the size of the recurrent projection.
    from_inputs, weight, peepholes, projection, bias, masks, d_hidden = trial_values(
        *((*frames, 4 * num_cells), (4 * num_cells, size), (3, num_cells), (size, num_cells)),
        *((size,), (*frames, 3, num_cells), (*frames, num_cells)),
        device=device,
    )
    leaves = [from_inputs.to(dtype), weight / size, peepholes, projection / num_cells**0.5, bias]

    def results(steps: Callable[..., tuple[Tensor, Tensor]]) -> list[Tensor]:
        hidden, saturation = steps(*(leaf.requires_grad_() for leaf in leaves), masks.sigmoid())
        gradients = torch.autograd.grad((hidden * d_hidden).sum(), leaves)
        return [hidden, saturation, *gradients]

    return results(_by_kernels), results(_by_torch)


class _Steps(torch.autograd.Function):
    """The loop over time. By hand, all that is not recurrent can be done for all frames at once."""

    @staticmethod
    def forward(
        context: Any,
        from_inputs: Tensor,
        weight: Tensor,
        peepholes: Tensor,
        projection: Tensor,
        bias: Tensor,
        masks: Tensor,
    ) -> tuple[Tensor, Tensor]:
        num_frames, batch_size, _ = from_inputs.shape
        gates = from_inputs.unflatten(2, (4, -1)).clone()
        # Frame t reads row t of `cells` and `recurrent`, and writes row t + 1.
        cells = gates.new_zeros(num_frames + 1, batch_size, gates.shape[3])
        recurrent = gates.new_zeros(num_frames + 1, batch_size, len(bias))
        hidden = torch.empty_like(cells[1:])

        weight_t, projection_t = weight.T.contiguous(), projection.T.contiguous()
        early_peepholes, late_peephole = peepholes[:OUTPUT], peepholes[OUTPUT]
        r = recurrent[0]
        for whole, early, i, f, o, g, mask_i, mask_f, mask_o, c_wide, c, new_c, h, new_r in zip(
            *(gates.flatten(2), gates[:, :, :OUTPUT], *gates.unbind(2), *masks.unbind(2)),
            *(cells[:-1, :, None], cells[:-1], cells[1:], hidden, recurrent[1:]),
            strict=True,
        ):
            whole.addmm_(r, weight_t)
            early.addcmul_(c_wide, early_peepholes).sigmoid_()
            torch.mul(f, c, out=new_c).mul_(mask_f).addcmul_(i * mask_i, g.tanh_())
            o.addcmul_(new_c, late_peephole).sigmoid_()
            torch.tanh(new_c, out=h).mul_(o).mul_(mask_o)
            r = torch.addmm(bias, h, projection_t, out=new_r)

        squashed = cells[1:].tanh()
        context.save_for_backward(
            weight, peepholes, projection, masks, gates, cells, squashed, recurrent, hidden
        )
        saturation = _saturation(gates, squashed)
        context.mark_non_differentiable(saturation)
        return hidden, saturation

    @staticmethod
    def backward(context: Any, d_hidden: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        weight, peepholes, projection, masks, gates, cells, squashed, recurrent, hidden = (
            context.saved_tensors
        )
        sigmoids, g, before = gates[:, :, :CANDIDATE], gates[:, :, CANDIDATE], cells[:-1]
        masked = sigmoids * masks
        i, f, o = masked.unbind(2)

        # First the slopes of the new cell by each gate's input; for the output gate, of `hidden`.
        d_gates = torch.empty_like(gates)
        torch.addcmul(masked, masked, sigmoids, value=-1, out=d_gates[:, :, :CANDIDATE])
        d_i, d_f, d_o, d_g = d_gates.unbind(2)
        d_i.mul_(g)
        d_f.mul_(before)
        d_o.mul_(squashed)
        torch.addcmul(i, i * g, g, value=-1, out=d_g)
        hidden_by_cell = o.addcmul(hidden, squashed, value=-1).addcmul_(d_o, peepholes[OUTPUT])
        cell_by_before = f.addcmul(d_i, peepholes[INPUT]).addcmul_(d_f, peepholes[FORGET])

        # Then, from the last frame back, the chain rule turns those slopes into gradients.
        d_recurrent, d_c = torch.zeros_like(recurrent), torch.zeros_like(cells[0])
        d_r = d_recurrent[-1]
        frames = zip(
            *(d_gates.flatten(2), d_i, d_f, d_o, d_g),
            *(d_hidden, hidden_by_cell, cell_by_before, d_recurrent[:-1]),
            strict=True,
        )
        for whole, at_i, at_f, at_o, at_g, d_h, by_cell, by_before, earlier in reversed([*frames]):
            d_h = torch.addmm(d_h, d_r, projection)
            d_c.addcmul_(d_h, by_cell)
            at_o.mul_(d_h)
            for slope in (at_i, at_f, at_g):
                slope.mul_(d_c)
            d_c.mul_(by_before)
            d_r = torch.mm(whole, weight, out=earlier)

        d_inputs, d_projected = d_gates.flatten(2), d_recurrent[1:].flatten(0, 1)
        seen = ((d_i, before), (d_f, before), (d_o, cells[1:]))
        return (
            d_inputs,
            d_inputs.flatten(0, 1).T @ recurrent[:-1].flatten(0, 1),
            torch.stack([(gradient * cell).sum(dim=(0, 1)) for gradient, cell in seen]),
            d_projected.T @ hidden.flatten(0, 1),
            d_projected.sum(dim=0),
            None,
        )


def _saturation(gates: Tensor, squashed: Tensor) -> Tensor:
    """[time, batch]: the mean over the five nonlinearities of 1 - slope / steepest slope."""
    centred = (gates[:, :, :CANDIDATE] - 0.5).flatten(2)
    of_tanh = gates[:, :, CANDIDATE].norm(dim=2) ** 2 + squashed.norm(dim=2) ** 2
    return (4 * centred.norm(dim=2) ** 2 + of_tanh) / (5 * squashed.shape[2])
