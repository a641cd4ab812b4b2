"""Kernel launches and waits for the host, counted on the pretend GPU. These are no speeds.

Each model has its recipe's depth, settings and lengths. Widths are tiny, as they change no count.
`RECIPES=ami,wmt-hmm` counts only those, and also shows where their launches and waits come from.
"""

import os
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

from seqmill.families.transformer import softmax
from seqmill.families.transformer.vocabulary import vocabularies
from seqmill.settings import merged
from tests.gpu.counting import TOKEN_STEPS, count_tokens, count_update
from tests.gpu.workloads import Workload, made_up, recipe_sections

WMT_WORDS = 34_908


class Case(NamedTuple):
    update: str
    """What one update is of."""
    family: str
    sections: dict[str, Any]
    lengths: list[int]


def of_recipe(
    recipe: str, experiment: str, update: str, lengths: list[int], **changes: dict[str, Any]
) -> Case:
    family, sections = recipe_sections(recipe, experiment)
    return Case(update, family, merged(sections, changes), lengths)


NARROW_TRANSFORMER = {"width": 16, "heads": 2, "feed_forward": 16}
NARROW_CONVOLUTIONS = [{"channels": 2, "stride": [2, 3]}, {"channels": 2, "stride": [2, 1]}]
CASES = {
    "transformer-base": Case(
        "2,000 tokens",
        "transformer",
        {"model": {"layers": 6, **NARROW_TRANSFORMER}},
        [*range(21, 26)] * 16,
    ),
    "wmt-hmm": of_recipe(
        "wmt-hmm",
        "wmt-hmm",
        "10 x 400 tokens",
        [*range(20, 31)] * 16,
        model={**NARROW_TRANSFORMER, "hmm": {"width": 24}},
    ),
    "librispeech": of_recipe(
        "librispeech",
        "librispeech-deepspeech2",
        "12 s",
        [1230, 1200],
        model={"width": 8, "convolutions": NARROW_CONVOLUTIONS},
    ),
    "ami": of_recipe(
        "ami",
        "ami-tdnn-lstm",
        "3 s",
        [300, 290],
        model={"width": 24, "cells": 24, "projection": 16, "recurrent": 8},
    ),
    "reddit-full": of_recipe(
        "reddit-full",
        "reddit-full",
        "40 characters",
        [60] * 4,
        model={"width": 8},
        train={"max_seqs": 2, "batch_tokens": 80},
        decode={"max_length": 12},
    ),
    "sst": of_recipe("sst", "sst-tree-lstm", "23 levels", [24, 20], model={"width": 8}),
}


def with_chunks_of_full_size(workload: Workload) -> Any:
    """The Transformer's output layer works in chunks, which must be as many as with WMT's words."""
    if workload.family.name != "transformer":
        return nullcontext()
    words = len(vocabularies(workload.assets)[1])
    return patch.object(softmax, "GPU_CHUNK", softmax.GPU_CHUNK * words // WMT_WORDS)


def show(what: str, counter: Counter, most: int = 20) -> None:
    if counter:
        print(f"    {what}: " + ", ".join(f"{k} {n:,}" for k, n in counter.most_common(most)))


def count(name: str, case: Case, folder: Path, in_detail: bool) -> None:
    workload = made_up(case.family, case.sections, case.lengths, folder)
    with with_chunks_of_full_size(workload):
        update = count_update(workload, folder / name)
    print(
        f"{name}, an update on {case.update}: {update.launches.total():,} launches, "
        f"{update.waits.total()} waits; of {update.products.total():,} matrix products, "
        f"{update.products['float32']:,} in plain float32 and {update.products['tf32']:,} in TF32",
        flush=True,
    )
    if in_detail:
        show("launches", update.launches)
        show("waits", update.waits)
        show("float32", update.float32_products)
    if case.family not in TOKEN_STEPS:
        return
    # Of several lengths, so that they end at different steps.
    short = made_up(case.family, case.sections, [4, 5, 7], folder).data
    launches, waits = zip(*count_tokens(workload, [short[i] for i in range(3)]), strict=True)
    print(
        f"  a decoded token: {sum(map(Counter.total, launches)) / len(launches):.0f} launches, "
        f"and at most {max(map(Counter.total, waits))} wait(s)"
    )
    if in_detail:
        show(f"launches in {len(launches)} steps", sum(launches, Counter()))
        show(f"waits in {len(waits)} steps", sum(waits, Counter()))


def main() -> None:
    chosen = os.environ.get("RECIPES", "").replace(",", " ").split()
    if unknown := set(chosen) - set(CASES):
        raise SystemExit(f"There is no recipe `{min(unknown)}`. Choose from: {', '.join(CASES)}.")
    with TemporaryDirectory() as folder:
        for name in chosen or CASES:
            count(name, CASES[name], Path(folder), in_detail=bool(chosen))
