"""python -m tests.gpu.compile_kernels: compile every Triton kernel for an A100 and an H100.

It needs no GPU. The product's own code calls the kernels, at two sizes, and each launch compiles in
place of running. It fails if a kernel does not compile, spills registers to memory, or is compiled
again for another size.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from seqmill.models.heads.denominator import Denominator
from seqmill.models.heads.numerator import Numerators
from seqmill.models.heads.transducer_kernels import sum_lattice
from seqmill.models.layers import gru_kernels, lstm_kernels
from tests.gpu.graphs import NUM_OUTPUTS, random_denominator, random_numerator

CAPABILITIES = (80, 90)
LSTM_TYPES = (torch.float32, torch.bfloat16, torch.float16)
SIZES = [(1, 1, 16), (3, 16, 601)]
"""Frames, utterances, and cells, states or labels. Triton treats 1 and multiples of 16 apart."""


class DriverWithoutGpu:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton keeps compiled kernels by device.

    def get_current_stream(self, device):
        return 0


def call_all_kernels(frames, batch, size):
    for dtype in LSTM_TYPES:
        cells = -(-size // 16) * 16  # For any other number, the LSTM has a second variant.
        from_inputs = torch.zeros(frames, batch, 4 * cells, dtype=dtype, requires_grad=True)
        shapes = (4 * cells, 2), (3, cells), (2, cells), (2,), (frames, batch, 3, min(batch, size))
        lstm_kernels.run_steps(from_inputs, *map(torch.zeros, shapes))[0].sum().backward()
        inputs = [torch.zeros(frames, 1, batch, n * size, dtype=dtype) for n in (2, 1)]
        others = [torch.zeros(1, size, 2 * size), torch.zeros(1, size, size)]
        state = torch.zeros(1, batch, size, requires_grad=True)
        gru_kernels.Steps.apply(*inputs, *others, state, batch > 1).sum().backward()
    scores, lengths = torch.zeros(frames, batch, NUM_OUTPUTS), torch.full([batch], frames)
    graphs = Numerators.of([random_numerator(size, np.random.default_rng(0))] * batch)
    graphs._sum_paths_by_kernel(torch.zeros(frames, len(graphs.start)), lengths)
    denominator = Denominator(random_denominator(size), NUM_OUTPUTS, leak=0.1)
    denominator._by_kernels(scores, lengths)
    sum_lattice(torch.zeros(batch, size), *torch.zeros(2, frames, batch, size))


def compiled_kernels(capability):
    """By the kernel's name and the type of its first argument, all that had to be compiled."""
    found, run = defaultdict(set), JITFunction.run

    def only_compile(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        found[kernel.__name__, str(arguments[0].dtype).removeprefix("torch.")].add(compiled)

    triton.runtime.driver.set_active(DriverWithoutGpu(capability))
    with patch.object(JITFunction, "run", only_compile):
        for sizes in SIZES:
            call_all_kernels(*sizes)
    return found


def registers_and_spills(kernel):
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def main():
    faults = []
    for capability in CAPABILITIES:
        for (name, dtype), variants in compiled_kernels(capability).items():
            registers, spilled = registers_and_spills(next(iter(variants)))
            label = f"sm{capability} {name} in {dtype}"
            print(f"{label}: {registers} registers a thread")
            if spilled:
                faults.append(f"{label} spills {spilled} bytes of registers")
            if len(variants) > 1:
                faults.append(f"{label} is compiled again for another size")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
