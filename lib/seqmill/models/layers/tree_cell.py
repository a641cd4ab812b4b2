"""The Tree-LSTM's cell, applied to a whole level of a forest at a time (Looks et al. 2017).

    [g, i, o, f_left, f_right] = W [x, h_left, h_right] + b
    c = sigmoid(i) dropout(tanh(g)) + sigmoid(f_left + 1) c_left + sigmoid(f_right + 1) c_right
    h = sigmoid(o) tanh(c)

A leaf has no children and an inner node has no x. So W is kept as two blocks, and each node meets
one of them. A leaf has no memory to forget either, so its block has no rows for those gates.
"""

import math
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from seqmill.models.hardware.devices import without_autocast
from seqmill.models.layers.dropout import Dropout

GATES, LEAF_GATES = 5, 3
FORGET_BIAS = 1.0

# Each takes a gradient and the function's output.
_sigmoid_backward, _tanh_backward = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward


class Cell(nn.Module):
    def __init__(self, embedding: int, width: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        bound = math.sqrt(6 / (embedding + 2 * width + GATES * width))  # Glorot's, for all of W.
        self.word_weight, self.child_weight = (
            nn.Parameter(torch.empty(gates * width, inputs).uniform_(-bound, bound))
            for gates, inputs in ((LEAF_GATES, embedding), (GATES, 2 * width))
        )
        self.bias = nn.Parameter(torch.zeros(GATES * width))
        self.candidate_dropout = Dropout(dropout)

    def forward(self, words: Tensor, children: Tensor, level_sizes: list[int]) -> Tensor:
        """The h [nodes, width] of a `Forest`, from the vectors [leaves, embedding] of its words."""
        shared, forget = self.bias.split(LEAF_GATES * self.width)
        ones = self.bias.new_ones(()).expand(len(words) + len(children), self.width)
        # States add up over many levels, so they keep full precision.
        with without_autocast(words.device):
            return _Levels.apply(
                nn.functional.linear(words, self.word_weight, shared),
                self.child_weight,
                torch.cat([shared, forget + FORGET_BIAS]),
                self.candidate_dropout(ones),
                children,
                level_sizes,
            )


class _Levels(torch.autograd.Function):
    """From the leaves' gates to every node's h.

    Autograd would give each level a gradient as large as all states, and another as large as the
    weight. Here each level touches only its own rows, and one product gives the weight's gradient.
    """

    @staticmethod
    def forward(
        context: Any,
        leaf_gates: Tensor,
        weight: Tensor,
        bias: Tensor,
        mask: Tensor,
        children: Tensor,
        level_sizes: list[int],
    ) -> Tensor:
        leaves, inner, width = len(leaf_gates), len(children), mask.shape[1]
        h, c, tanh_c = (weight.new_empty(leaves + inner, width) for _ in range(3))
        child_h, child_c = (weight.new_empty(inner, 2, width) for _ in range(2))
        gates = weight.new_empty(inner, GATES, width)

        def activate(own: Tensor, nodes: slice) -> None:
            own[:, 0].tanh_()
            own[:, 1:].sigmoid_()
            torch.mul(own[:, 0], own[:, 1], out=c[nodes]).mul_(mask[nodes])

        def emit(own: Tensor, nodes: slice) -> None:
            torch.mul(own[:, 2], torch.tanh(c[nodes], out=tanh_c[nodes]), out=h[nodes])

        leaf_gates = leaf_gates.view(leaves, LEAF_GATES, width).clone()
        activate(leaf_gates, slice(leaves))
        emit(leaf_gates, slice(leaves))
        for rows, nodes in _spans(level_sizes, leaves):
            own, below = gates[rows], children[rows].flatten()
            torch.index_select(h, 0, below, out=child_h[rows].view(-1, width))
            torch.index_select(c, 0, below, out=child_c[rows].view(-1, width))
            torch.addmm(bias, child_h[rows].flatten(1), weight.T, out=own.flatten(1))
            activate(own, nodes)
            for side in range(2):
                c[nodes].addcmul_(own[:, LEAF_GATES + side], child_c[rows, side])
            emit(own, nodes)

        context.level_sizes = level_sizes
        context.save_for_backward(
            leaf_gates, gates, child_h, child_c, tanh_c, weight, mask, children
        )
        return h

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        """`d_x` is the gradient of x. For gates, it is that of their values before activation."""
        leaf_gates, gates, child_h, child_c, tanh_c, weight, mask, children = context.saved_tensors
        leaves, width = len(leaf_gates), mask.shape[1]
        d_h = d_h.clone(memory_format=torch.contiguous_format)
        d_c = torch.zeros_like(d_h)
        d_leaf_gates, d_gates = torch.empty_like(leaf_gates), torch.empty_like(gates)

        def through_gates(own: Tensor, d_own: Tensor, nodes: slice) -> None:
            g, i, o = own[:, :LEAF_GATES].unbind(1)
            d_c[nodes] += _tanh_backward(d_h[nodes] * o, tanh_c[nodes])
            d_kept = d_c[nodes] * mask[nodes]
            _tanh_backward(d_kept * i, g, grad_input=d_own[:, 0])
            _sigmoid_backward(d_kept.mul_(g), i, grad_input=d_own[:, 1])
            _sigmoid_backward(d_h[nodes].mul_(tanh_c[nodes]), o, grad_input=d_own[:, 2])

        for rows, nodes in reversed(_spans(context.level_sizes, leaves)):
            through_gates(gates[rows], d_gates[rows], nodes)
            forget, d_memory = gates[rows, LEAF_GATES:], d_c[nodes, None]
            _sigmoid_backward(
                d_memory * child_c[rows], forget, grad_input=d_gates[rows, LEAF_GATES:]
            )
            below = children[rows].flatten()  # No node twice, so no order of addition matters.
            d_c.index_copy_(0, below, (d_memory * forget).view(-1, width))
            d_h.index_add_(0, below, (d_gates[rows].flatten(1) @ weight).view(-1, width))
        through_gates(leaf_gates, d_leaf_gates, slice(leaves))

        d_gates = d_gates.flatten(1)
        d_weight = d_gates.T @ child_h.flatten(1)
        return d_leaf_gates.flatten(1), d_weight, d_gates.sum(0), None, None, None


def _spans(level_sizes: list[int], leaves: int) -> list[tuple[slice, slice]]:
    """Each level's rows among the inner nodes, and among all nodes."""
    return [
        (slice(start, stop), slice(leaves + start, leaves + stop))
        for start, stop in pairwise(accumulate(level_sizes, initial=0))
    ]
