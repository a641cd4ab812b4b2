"""The Conformer encoder (Gulati and others, 2020).

It has rotary positions where the paper has relative ones, which suits fused attention. And it has
layer norm where the paper has batch norm, so that no output depends on its batch.

Shapes: B utterances of T frames after subsampling, N = B * T, D width.
"""

from typing import Any

import torch
from torch import Tensor, nn

from seqmill.errors import UserError
from seqmill.models.encoders.encoder import SpeechEncoder
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.packing import PaddedFrames
from seqmill.models.layers.rotary import rotations
from seqmill.models.layers.subsampling import subsample_by_tiles, tiles_are_faster
from seqmill.models.layers.transformer import SelfAttention, SelfContext, layer_norm, linear
from seqmill.models.settings.conformer import ModelSettings

SHORTEST = 7
"""The input frames, and features, from which subsampling makes one."""
BRANCH_GAIN = 0.1
"""A new block changes its input little, and mostly by the nearest frames. Otherwise CTC and LF-MMI
take many epochs to find a first alignment."""


def _subsampled(size: Any) -> Any:
    return ((size - 1) // 2 - 1) // 2


class Subsampling(nn.Module):
    """Two 3 x 3 convolutions with a stride of 2. No real frame of theirs sees padding."""

    def __init__(self, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        if input_size < SHORTEST:
            raise UserError(f"the Conformer needs at least {SHORTEST} features, not {input_size}")
        self.first = nn.Conv2d(1, settings.channels, 3, stride=2)
        self.second = nn.Conv2d(settings.channels, settings.channels, 3, stride=2)
        for convolution in (self.first, self.second):
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        self.project = linear(
            settings.channels * _subsampled(input_size), settings.width, bias=True
        )

    def forward(self, features: Tensor) -> Tensor:
        """[B, frames, features] -> [B, T, D]"""
        features = nn.functional.pad(features, (0, 0, 0, max(0, SHORTEST - features.shape[1])))
        if tiles_are_faster(features, self.first, self.second):
            return self.project(subsample_by_tiles(features, self.first, self.second).flatten(2))
        image = features[..., None].permute(0, 3, 1, 2)  # Channels last, which is faster.
        image = self.second(self.first(image).relu_()).relu_()
        return self.project(image.permute(0, 2, 3, 1).flatten(2))


class HalfFeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.norm = layer_norm(settings.width)
        self.expand = linear(settings.width, settings.feed_forward, bias=True)
        self.contract = linear(settings.feed_forward, settings.width, bias=True)
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor) -> Tensor:
        inner = nn.functional.silu(self.expand(self.norm(states)))
        return states.add(self.dropout(self.contract(inner)), alpha=0.5)


class ConvolutionBranch(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, kernel = settings.width, settings.kernel
        self.norm = layer_norm(width)
        self.expand = linear(width, 2 * width, bias=True)
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel), padding=(0, kernel // 2), groups=width
        )
        self.inner_norm = layer_norm(width)
        self.contract = linear(width, width, bias=True)
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor, layout: PaddedFrames) -> Tensor:
        gated = layout.pad(nn.functional.glu(self.expand(self.norm(states))))
        image = (gated * layout.mask[..., None])[:, None].permute(0, 3, 1, 2)  # [B, D, 1, T]
        mixed = self.depthwise(image).permute(0, 2, 3, 1).flatten(0, 2)
        return states + self.dropout(self.contract(nn.functional.silu(self.inner_norm(mixed))))


class ConformerBlock(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.first_feed_forward = HalfFeedForward(settings)
        self.self_attention = SelfAttention(settings.of_attention())
        self.convolution = ConvolutionBranch(settings)
        self.second_feed_forward = HalfFeedForward(settings)
        self.norm = layer_norm(settings.width)
        with torch.no_grad():
            self.self_attention.output.weight.mul_(BRANCH_GAIN)
            for branch in (self.first_feed_forward, self.convolution, self.second_feed_forward):
                branch.contract.weight.mul_(BRANCH_GAIN)
            distances = (torch.arange(settings.kernel) - settings.kernel // 2).abs()
            self.convolution.depthwise.weight.mul_(0.5**distances)

    def forward(self, states: Tensor, context: SelfContext) -> Tensor:
        """[N, D] -> [N, D]"""
        states = self.self_attention(self.first_feed_forward(states), context)
        return self.norm(self.second_feed_forward(self.convolution(states, context.layout)))


class Conformer(SpeechEncoder):
    def __init__(self, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.input_size, self.width = input_size, settings.width
        self._rotary = settings.of_attention().model_copy(update={"rotary": True})
        self.subsampling = Subsampling(input_size, settings)
        self.dropout = Dropout(settings.dropout)
        self.layers = nn.ModuleList(ConformerBlock(settings) for _ in range(settings.layers))

    def output_frames(self, frames: Any) -> Any:
        return _subsampled(frames).clip(min=1)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        states, lengths = self.dropout(self.subsampling(features)), self.output_frames(lengths)
        count, frames, _ = states.shape
        layout = PaddedFrames.of(lengths, frames)
        turns = rotations(torch.arange(frames, device=states.device).repeat(count), self._rotary)
        context = SelfContext(layout, layout.attention_bias(states.dtype), rotations=turns)
        states = states.flatten(0, 1)
        for layer in self.layers:
            states = layer(states, context)
        return layout.pad(states), lengths
