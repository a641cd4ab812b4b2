"""Kernel launches and host syncs, counted on the pretend GPU. These are no speeds.

Each model has its recipe's depth, settings and lengths. Widths are tiny, as they change no count.
`RECIPES=ami,wmt-hmm` counts only those, and also shows where their launches and syncs come from.
"""

import os
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.full_size import WMT_TARGET_WORDS, Recipe, chosen_recipes
from seqmill.data.views.subwords import SubwordPair
from seqmill.models.heads import softmax
from seqmill.wording import counted
from tests.gpu.counting import TOKEN_STEPS, count_tokens, count_update
from tests.gpu.made_up import made_up
from tests.gpu.workloads import Workload

DECODED_LENGTHS = [4, 5, 7]
"""They differ, so that outputs end at different steps."""


def with_chunks_of_full_size(workload: Workload) -> AbstractContextManager:
    """The Transformer's output layer works in chunks, which must be as many as with WMT's words."""
    if workload.family.name != "transformer":
        return nullcontext()
    words = len(SubwordPair(workload.settings, workload.assets).target)
    return patch.object(softmax, "GPU_CHUNK", softmax.GPU_CHUNK * words // WMT_TARGET_WORDS)


def show(what: str, counter: Counter, most: int = 20) -> None:
    if counter:
        print(f"    {what}: " + ", ".join(f"{k} {n:,}" for k, n in counter.most_common(most)))


def count(name: str, recipe: Recipe, folder: Path, in_detail: bool) -> None:
    workload = recipe.workload(folder, narrow=True, small_assets=True)
    with with_chunks_of_full_size(workload):
        update = count_update(workload, folder / "work")
    print(
        f"{name}, an update on {recipe.update}: {update.launches.total():,} launches, "
        f"{update.waits.total()} syncs; of {update.products.total():,} matrix products, "
        f"{update.products['float32']:,} in plain float32 and {update.products['tf32']:,} in TF32",
        flush=True,
    )
    if in_detail:
        show("launches", update.launches)
        show("syncs", update.waits)
        show("float32", update.float32_products)
    if (family := workload.family.name) not in TOKEN_STEPS:
        return
    steps = count_tokens(made_up(family, workload.sections, workload.assets, DECODED_LENGTHS))
    launches, waits = zip(*steps, strict=True)
    print(
        f"  a decoded token: {sum(map(Counter.total, launches)) / len(steps):.0f} launches, "
        f"and at most {counted(max(map(Counter.total, waits)), 'sync')}"
    )
    if in_detail:
        show(f"launches in {len(steps)} steps", sum(launches, Counter()))
        show(f"syncs in {len(steps)} steps", sum(waits, Counter()))


def main() -> None:
    names = os.environ.get("RECIPES", "")
    with TemporaryDirectory() as folder:
        for name, recipe in chosen_recipes(names).items():
            count(name, recipe, Path(folder), in_detail=bool(names))
