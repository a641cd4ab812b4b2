"""Two 3 x 3 convolutions with a stride of 2 and ReLU, as matrix products for training on a CPU.

torch's weight gradient of a wide, strided convolution takes up to three times as long as its
forward pass, and the image between the two convolutions is the model's largest activation. Here
that image exists only tile by tile, already unfolded for the second convolution, and is computed
again in the backward pass.

Shapes: B utterances, T frames and F bands after subsampling, N = B * T * F, C channels.
"""

from typing import Any

import torch
from torch import Tensor, nn

ROWS_PER_TILE = 256
FEWEST_CHANNELS = 128
"""With fewer, torch's convolutions are as fast."""


def tiles_are_faster(features: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> bool:
    """Never if a user has replaced a convolution, or reads its output in a loss term."""
    are_plain = all(type(each) is nn.Conv2d and not each._forward_hooks for each in (first, second))
    in_training = torch.is_grad_enabled() and not features.requires_grad
    on_cpu = features.is_cpu and not torch.is_autocast_enabled("cpu")
    return are_plain and in_training and on_cpu and second.in_channels >= FEWEST_CHANNELS


def subsample_by_tiles(features: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> Tensor:
    """[B, frames, bands] -> [B, T, F, C]. The features get no gradient."""
    assert first.bias is not None
    # An output sees 7 x 7 features, as 3 x 3 windows of 3 x 3.
    windows = features.unfold(1, 7, 4).unfold(2, 7, 4).unfold(3, 3, 2).unfold(4, 3, 2)
    with_ones = nn.functional.pad(windows.reshape(-1, 9, 9), (0, 1), value=1)  # For the bias.
    inner = torch.cat([first.weight.flatten(1).T, first.bias[None]])
    outer = second.weight.permute(2, 3, 1, 0).flatten(0, 2)
    image = _TwoLayers.apply(with_ones, inner, outer).add_(second.bias).relu_()
    return image.unflatten(0, windows.shape[:3])


def _tiles(*tensors: Tensor) -> zip:
    rows = ROWS_PER_TILE * torch.get_num_threads()
    return zip(*(each.split(rows) for each in tensors), strict=True)


class _TwoLayers(torch.autograd.Function):
    """[N, C], from `windows` [N, 9, 10] and the weights `inner` [10, C] and `outer` [9 * C, C]."""

    @staticmethod
    def forward(ctx: Any, windows: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
        ctx.save_for_backward(windows, inner, outer)
        image = windows.new_empty(len(windows), outer.shape[1])
        for tile, result in _tiles(windows, image):
            torch.mm((tile @ inner).relu_().flatten(1), outer, out=result)
        return image

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        windows, inner, outer = ctx.saved_tensors
        to_inner, to_outer = torch.zeros_like(inner), torch.zeros_like(outer)
        transposed = outer.T.contiguous()
        for tile, to_result in _tiles(windows, gradient):
            hidden = (tile @ inner).relu_().flatten(1)
            to_outer.addmm_(hidden.T, to_result)
            to_hidden = (to_result @ transposed).mul_(hidden.sign_())
            to_inner.addmm_(tile.flatten(0, 1).T, to_hidden.view(-1, inner.shape[1]))
        return None, to_inner, to_outer
