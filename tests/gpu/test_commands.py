"""`make test-gpu` and `python -m benchmarks gpu`, as a user of docs/gpu.md meets them."""

import re
import subprocess
import sys

import pytest
import torch

from benchmarks.full_size import RECIPES
from benchmarks.gpu import measure
from seqmill.training.optimizer import Optimizer
from tests.gpu.cases import CASES
from tests.gpu.made_up import CHECKOUT
from tests.gpu.workloads import CPU


def test_the_page_names_the_recipes_as_the_benchmarks_do():
    table = (CHECKOUT / "docs/gpu.md").read_text("utf-8").partition("| Recipe |")[2]
    assert re.findall(r"^\| `(.+?)`", table.partition("\n\n")[0], re.MULTILINE) == list(RECIPES)


def test_a_python_without_the_libraries_is_told_what_to_install():
    without_packages = [sys.executable, "-S", "-E", "-m", "tests.gpu"]
    result = subprocess.run(without_packages, cwd=CHECKOUT, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"-m pip install .*pytest.* torch PyYAML$", result.stderr)


@pytest.mark.parametrize("norms, passes", [([torch.nan, 1.0], True), ([torch.nan] * 2, False)])
def test_the_benchmark_allows_for_the_overflows_that_settle_a_loss_scale(
    norms, passes, models, tmp_path, monkeypatch
):
    answers = map(torch.tensor, [*norms, 1.0])
    monkeypatch.setattr(Optimizer, "step", lambda *_: next(answers))
    workload = CASES["tree-lstm"]["adagrad"]("tree-lstm", models)
    assert measure(workload, tmp_path, CPU, peak=1e9) == passes
