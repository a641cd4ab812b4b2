"""Speed on a GPU: the Transformer beside `nn.Transformer`, its search, and each full-size recipe.

Without a GPU it runs on the CPU with tiny widths and compiles nothing, which shows only that it
works. `RECIPES=ami,wmt-hmm` runs only those recipes.
"""

import gc
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest
from unittest.mock import patch

import torch
from torch.autograd import DeviceType
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode, flop_registry

from benchmarks.full_size import RECIPES, chosen_recipes
from benchmarks.peers.torch_transformer import Translator, updates_of
from benchmarks.timing import seconds_by_turns
from seqmill.models.hardware import kernels
from seqmill.models.hardware.devices import describe_device, half_type, open_device
from seqmill.models.hardware.memory import count_parameters, is_out_of_memory
from tests.gpu.workloads import CPU, Workload, first_update, loss_and_gradients, relative_error

aten = torch.ops.aten

RATE = 1e-5
MOST_ROUNDS, SECONDS_PER_RECIPE = 20, 10
UPDATES_IN_A_ROW = 5
"""Between two readings of the clock, so that the host may get ahead."""
BATCH_TOKENS, SENTENCE_LENGTHS = (4_000, 25_000), range(23, 28)
SEARCHED_SENTENCES, BEAM = 500, 4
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


def in_a_row(update: Callable[[], object], device: torch.device) -> Callable[[], object]:
    return update if device == CPU else lambda: [update() for _ in range(UPDATES_IN_A_ROW)]


def seconds_of_update(
    updates: dict[str, Callable[[], object]], device: torch.device
) -> dict[str, float]:
    seconds = seconds_on({name: in_a_row(each, device) for name, each in updates.items()}, device)
    return {name: s / (1 if device == CPU else UPDATES_IN_A_ROW) for name, s in seconds.items()}


def busy_share(update: Callable[[], object], seconds: float, device: torch.device) -> str:
    """The time of an update's kernels, as a share of the `seconds` that it takes unprofiled."""
    if device == CPU:
        return "there is no GPU to keep busy"
    with profile() as profiler:
        in_a_row(update, device)()
        torch.cuda.synchronize()
    on_gpu = (each for each in profiler.events() if each.device_type == DeviceType.CUDA)
    microseconds = sum(each.device_time for each in on_gpu if not each.is_user_annotation)
    return f"the GPU is {microseconds / 1e6 / UPDATES_IN_A_ROW / seconds:.0%} busy"


def limit_of(update: Callable[[], object], peak: float) -> float:
    """In seconds. torch cannot count within Triton's kernels, so the plain code runs for them."""
    with patch.dict(os.environ, {kernels.SWITCH: "0"}):
        return operations_in(update) / peak


def transformer_on(tokens: int, folder: Path, device: torch.device) -> Workload:
    sentences = tokens // (sum(SENTENCE_LENGTHS) // len(SENTENCE_LENGTHS))
    lengths = [*SENTENCE_LENGTHS] * (sentences // len(SENTENCE_LENGTHS))
    workload = replace(RECIPES["transformer-base"], lengths=lengths).workload(
        folder, narrow=device == CPU
    )
    return workload.changed(train={"batch_tokens": 2 * tokens})  # All in one batch.


def compare_with_peer(tokens: int, folder: Path, device: torch.device, peak: float) -> None:
    workload, half = transformer_on(tokens, folder, device), half_type(device, True)
    updates, model = {}, workload.settings.model
    sides = [[each[side] for each in workload.examples] for side in ("source", "target")]
    for compiled, suffix in ((False, ""), (True, ", compiled")):
        trainer = workload.trainer(folder / "work", device, half, compiled=compiled)
        updates[f"seqmill{suffix}"] = partial(trainer.update, first_update(trainer), RATE)
        words = len(trainer.model.words.source), len(trainer.model.words.target)
        peer = Translator(words, model.layers, model.width, model.heads, model.feed_forward)
        if compiled:
            peer.compile()
        updates[f"nn.Transformer{suffix}"] = updates_of(peer, sides, device, half)
    first = {}
    for name, update in updates.items():
        started = time.perf_counter()
        update()
        first[name] = time.perf_counter() - started
    limit, real = limit_of(updates["seqmill"], peak), sum(map(len, sides[1]))
    seconds = seconds_of_update(updates, device)
    print(f"The Transformer, on {real:,} target tokens")
    for name, taken in seconds.items():
        print(
            f"  {name:25}{real / taken:9,.0f} tokens/s, {limit / taken:.0%} of the limit; "
            f"{busy_share(updates[name], taken, device)}; {first[name]:.1f} s for the first update"
        )
    ratio = seconds["nn.Transformer, compiled"] / seconds["seqmill"]
    print(f"  seqmill / the compiled peer = {ratio:.2f}")


def time_search(folder: Path, device: torch.device) -> None:
    """The weights are random, so each output runs to its limit, the length of its source."""
    workload = transformer_on(SEARCHED_SENTENCES * SENTENCE_LENGTHS[2], folder, device)
    workload = workload.changed(decode={"beam": BEAM, "max_length_ratio": 1})
    model, written = workload.build().to(device).eval(), []
    search = workload.family.build_search(model, workload.settings, workload.assets)

    def run() -> None:
        written[:] = search.run(workload.examples)

    seconds = seconds_on({"search": run}, device)["search"]
    tokens = sum(len(model.words.target.encode(output.text)) for output in written)
    print(f"Its search with beam {BEAM}: {tokens / seconds:,.0f} tokens/s")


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
    update = partial(trainer.update, first_update(trainer), RATE)
    seconds = seconds_of_update({"seqmill": update}, device)["seqmill"]
    trainer.settle()
    is_finite = not trainer.state.skipped_in_a_row
    busy = busy_share(update, seconds, device)
    print(
        f"  {count_parameters(trainer.model):,} parameters: {1000 * seconds:,.1f} ms, which is "
        f"{limit_of(update, peak) / seconds:.2%} of the limit; {busy}"
    )
    # In float16 the first updates may overflow and be skipped, until the loss scale has settled.
    return of_gradient < LARGEST_ERROR and is_finite


@contextmanager
def unless_too_large() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print("  skipped: it does not fit in the memory")
    gc.collect()


def main() -> None:
    has_gpu = torch.cuda.device_count() > 0
    threads = min(16, os.cpu_count() or 1) if has_gpu else 1  # For the CPU's side of the equality.
    device = open_device("cuda" if has_gpu else "cpu", threads)
    half = half_type(device, mixed_precision=True)
    peak = operations_per_second(device, half)
    print(f"{describe_device(device)}: {peak / 1e12:,.2f} TFLOPS in {half or torch.float32}")
    if not has_gpu:
        print("There is no GPU. These figures are CPU time at tiny widths, and say nothing of one.")
        torch.compiler.set_stance("force_eager")
    warnings.filterwarnings("ignore", "enable_nested_tensor")
    wrong, names = [], os.environ.get("RECIPES", "")
    with TemporaryDirectory() as folder:
        if not names:
            for tokens in BATCH_TOKENS:
                with unless_too_large():
                    compare_with_peer(tokens, Path(folder), device, peak)
            time_search(Path(folder), device)
        for name, recipe in chosen_recipes(names).items():
            print(f"{name}, an update on {recipe.update}", flush=True)
            with unless_too_large():
                try:
                    workload = recipe.workload(Path(folder), narrow=not has_gpu)
                    wrong += [name] * (not measure(workload, Path(folder, "work"), device, peak))
                except SkipTest as reason:
                    print(f"  skipped: it {reason}")
    if wrong:
        raise SystemExit(f"The gradient is not the CPU's, or not finite, for: {', '.join(wrong)}.")
