"""The recurrent matrix product of a loop over time."""

from typing import Any

import torch
from torch import Tensor


class Recurrence:
    """Its n-th call gives `inputs[n] + state @ weight`, for both directions at once.

    `inputs` is [time, 2, batch, out] and `weight` is [2, in, out]. Autograd would make and add up a
    gradient of the weight at each step, which takes most of the time. Here one product gives it.
    """

    def __init__(self, inputs: Tensor, weight: Tensor) -> None:
        self._states: list[Tensor] = []
        self._weight = weight.detach().to(inputs.dtype)
        self._inputs = iter(_WeightGradient.apply(inputs, weight, self._states))

    def __call__(self, state: Tensor) -> Tensor:
        self._states.append(state.detach())
        return torch.baddbmm(next(self._inputs), state, self._weight)


class _WeightGradient(torch.autograd.Function):
    """Passes the inputs on. Their gradient is also that of the products that are added to them."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, states: list[Tensor]) -> Tensor:
        context.states = states  # Still empty, and filled by the time of the backward pass.
        return inputs.view_as(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        states = torch.stack(context.states).to(gradient.dtype)
        return gradient, torch.einsum("tdbi,tdbo->dio", states, gradient), None
