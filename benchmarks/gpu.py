"""Each full-size recipe's update on a GPU: its equality with the CPU's, and its speed.

The speed stands beside a plain torch loop over the same network and batches, and beside the limit
that matrix products set. Without a GPU it runs on the CPU with tiny widths, which shows only that
it works. `RECIPES=ami,wmt-hmm` runs only those.
"""

import gc
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode, flop_registry

from benchmarks.full_size import chosen_recipes
from benchmarks.timing import seconds_by_turns
from seqmill.models.hardware import kernels
from seqmill.models.hardware.devices import describe_device, half_type, open_device, to_device
from seqmill.models.hardware.memory import count_parameters, is_out_of_memory
from seqmill.training.patterns import freeze
from tests.gpu.workloads import CPU, Workload, first_update, loss_and_gradients, relative_error

aten = torch.ops.aten

RATE = 1e-5
MOST_ROUNDS, SECONDS_PER_RECIPE = 20, 15
LARGEST_ERROR = 0.2
"""Of the gradient in half precision, relative to the CPU's in float32."""


def seconds_on(rivals: dict[str, Callable[[], object]], device: torch.device) -> dict[str, float]:
    """Each rival's median time: wall time on a GPU, or else CPU time."""
    if device == CPU:
        return seconds_by_turns(rivals, rounds=1)

    def when_gpu_is_done() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    return seconds_by_turns(rivals, MOST_ROUNDS, when_gpu_is_done, SECONDS_PER_RECIPE)


def operations_per_second(device: torch.device, half: torch.dtype | None) -> float:
    """In one large matrix product."""
    size = 1024 if device == CPU else 8192
    square = torch.randn(size, size, device=device, dtype=half)
    return 2 * size**3 / seconds_on({"product": lambda: square @ square}, device)["product"]


def operations_in(update: Callable[[], object]) -> int:
    """Those of its matrix products, convolutions and attention."""

    def in_place(op: object) -> Callable[..., int]:
        return flop_registry[op].__wrapped__

    unknown_to_torch = {aten.addmm_: in_place(aten.addmm), aten.baddbmm_: in_place(aten.baddbmm)}
    with FlopCounterMode(display=False, custom_mapping=unknown_to_torch) as counter:
        update()
    return counter.get_total_flops()


def plain_loop(
    workload: Workload, work: Path, device: torch.device, half: torch.dtype | None
) -> Callable[[], float]:
    """An update as torch's tutorials write it, with one pass for each accumulated batch, and
    without Triton kernels."""
    on_cpu = workload.trainer(work)
    batches = [batch.collated for batch in first_update(on_cpu)]
    model = freeze(workload.build(), workload.settings.train.freeze).to(device)
    is_adagrad = workload.settings.train.optimizer == "adagrad"
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = (torch.optim.Adagrad if is_adagrad else torch.optim.AdamW)(trained, RATE)
    scaler = torch.amp.GradScaler(device.type, 16.0, enabled=half is torch.float16)

    @patch.dict(os.environ, {kernels.SWITCH: "0"})
    def update() -> float:
        optimizer.zero_grad()
        total = 0.0
        for batch in batches:
            with torch.autocast(device.type, half, enabled=half is not None):
                loss = model(to_device(batch, device))
            scaler.scale(loss.total / loss.weight).backward()
            total += loss.total.item()
        for parameter in model.parameters():
            if parameter.grad is not None and parameter.grad.is_sparse:  # Clipping takes none.
                parameter.grad = parameter.grad.to_dense()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return total

    return update


def errors_against_cpu(
    workload: Workload, work: Path, device: torch.device, half: torch.dtype | None
) -> tuple[float, float]:
    """The relative errors of the loss and of the gradient, on two examples and without dropout."""
    small = {"dropout_schedule": "0,0", "max_seqs": 2}
    if workload.settings.train.order == "stream":
        small["batch_tokens"] = 80
    few = replace(workload, examples=workload.examples[:2]).changed(train=small)
    wanted_loss, wanted = loss_and_gradients(few.trainer(work))
    loss, gradients = loss_and_gradients(few.trainer(work, device, half))
    return abs(loss / wanted_loss - 1), relative_error(gradients, wanted)


def measure(workload: Workload, work: Path, device: torch.device, peak: float) -> bool:
    """Print the figures, and return whether the device agrees with the CPU."""
    half = half_type(device, mixed_precision=True)
    of_loss, of_gradient = errors_against_cpu(workload, work, device, half)
    print(f"  the loss is within {of_loss:.2%} of the CPU's, the gradient {of_gradient:.2%}")

    trainer = workload.trainer(work, device, half)
    batches = first_update(trainer)
    rivals = {
        "seqmill": lambda: trainer.update(batches, RATE),
        "plain": plain_loop(workload, work, device, half),
    }
    seconds = seconds_on(rivals, device)
    limit = operations_in(rivals["plain"]) / peak
    print(
        f"  {count_parameters(trainer.model):,} parameters: {1000 * seconds['seqmill']:,.1f} ms, "
        f"which is {seconds['plain'] / seconds['seqmill']:.2f} times the plain loop's speed and "
        f"{limit / seconds['seqmill']:.2%} of the limit of {1000 * limit:.3g} ms"
    )
    # In float16 the first updates may overflow and be skipped, until the loss scale has settled.
    return of_gradient < LARGEST_ERROR and not trainer.state.skipped_in_a_row


def main() -> None:
    has_gpu = torch.cuda.device_count() > 0
    threads = min(16, os.cpu_count() or 1) if has_gpu else 1  # For the CPU's side of the equality.
    device = open_device("cuda" if has_gpu else "cpu", threads)
    half = half_type(device, mixed_precision=True)
    peak = operations_per_second(device, half)
    print(f"{describe_device(device)}: {peak / 1e12:,.2f} TFLOPS in {half or torch.float32}")
    if not has_gpu:
        print("There is no GPU. These figures are CPU time at tiny widths, and say nothing of one.")
    wrong = []
    with TemporaryDirectory() as folder:
        for name, recipe in chosen_recipes(os.environ.get("RECIPES", "")).items():
            print(f"{name}, an update on {recipe.update}", flush=True)
            try:
                workload = recipe.workload(Path(folder), narrow=not has_gpu)
                if not measure(workload, Path(folder, "work"), device, peak):
                    wrong.append(name)
            except SkipTest as reason:
                print(f"  skipped: it {reason}")
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                print("  skipped: the trainer and the plain loop do not both fit in the memory")
            gc.collect()
    if wrong:
        raise SystemExit(f"The gradient is not the CPU's, or not finite, for: {', '.join(wrong)}.")
