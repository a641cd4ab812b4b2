"""Whether to use a special GPU kernel. Each one is first checked against the plain torch code that
it replaces, on the device at hand, and the plain code runs wherever that check fails."""

import logging
import os
from collections.abc import Callable, Hashable, Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from seqmill.models.hardware.devices import is_gpu, tf32, without_autocast
from seqmill.models.hardware.memory import is_out_of_memory

log = logging.getLogger(__name__)

SWITCH = "SEQMILL_TRITON"
# The largest difference allowed from the plain code in float32, as a share of its largest value.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}

Trial = Callable[[], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""Runs a kernel and the plain code on the same inputs, and gives the results of each."""

verdicts: dict[tuple[str, torch.device, torch.dtype, Hashable], bool] = {}
"""Whether each check so far has passed, by the kernel's name, device, type and size."""


def kernel_works(name: str, inputs: Tensor, size: Hashable, trial: Trial) -> bool:
    """`passes_check` for a Triton kernel, which also needs Triton and may be switched off."""
    if not is_gpu(inputs) or os.environ.get(SWITCH) == "0" or not find_spec("triton"):
        return False
    return passes_check(f"the Triton kernel for {name}", inputs, size, trial)


def passes_check(name: str, inputs: Tensor, size: Hashable, trial: Trial) -> bool:
    """Whether a kernel may run on inputs of this device and type. The trial runs once for each
    `size`, which names what is fixed in a model, such as its number of cells."""
    if not is_gpu(inputs) or inputs.dtype not in TOLERANCES:
        return False
    key = name, inputs.device, inputs.dtype, size
    if key not in verdicts:
        verdicts[key] = _passes(name, inputs, trial)
    return verdicts[key]


def trial_values(*shapes: Sequence[int], device: torch.device) -> list[Tensor]:
    """Normal random values for a trial. They leave the training's own random numbers as they are,
    or a resumed training would draw other dropout masks."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(*shape, generator=generator).to(device) for shape in shapes]


def _passes(name: str, inputs: Tensor, trial: Trial) -> bool:
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),  # A trial stays on this thread.
            without_autocast(inputs.device),
            tf32(False),
        ):
            fault = _difference(*trial(), TOLERANCES[inputs.dtype])
    except Exception as error:  # Such as no C compiler for Triton's launcher, or too old a GPU.
        if is_out_of_memory(error):  # This is no fault of the kernel, so it is tried again later.
            raise
        fault = f"it failed with {type(error).__name__}: {error}"
    if fault:
        log.warning(
            f"{name} is not used on {inputs.device}, because {fault}. Plain torch code runs "
            "instead, which is slower."
        )
    return not fault


def _difference(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> str:
    """In words, or empty if the results agree."""
    for ours, plain in zip(found, expected, strict=True):
        difference = (ours.float() - plain).abs().max().item()
        largest = plain.abs().max().item()
        if not difference <= tolerance * largest:  # This also catches NaN.
            return (
                f"it differs from the plain code by {difference:.2g} in values up to {largest:.2g}"
            )
    return ""
