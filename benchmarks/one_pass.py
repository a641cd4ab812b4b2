"""The CPU time of the three `parse` jobs of the Reddit recipe, beside one pass over its dumps.

The jobs run in this process, so the start of Python is counted on neither side.
"""

import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.processes import in_own_process
from benchmarks.reddit import write_dump
from seqmill.data.corpora.splits import write_split
from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import CheckedConfig
from seqmill.files.mirror import find_in_mirror
from seqmill.results.corpus.parsing import parsed_splits
from seqmill.settings import File

RECIPE = Path("config/recipes/reddit.yaml")
GENERATED_BYTES = 20_000_000


def measure(dumps: list[str], folder: Path, rounds: int) -> str:
    written = ConfigSource([RECIPE], {}).read()
    written["corpora"]["reddit"]["dumps"] = dumps
    config = CheckedConfig(written)
    corpus = config.corpora["reddit"]
    [(_, part)] = corpus.splits["train"].parts
    rivals = {
        "one pass": lambda: write_split([part], folder / "out", filtered=True),
        "three jobs": lambda: parsed_splits(config, corpus, list(corpus.splits), folder / "out"),
    }
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):  # The first warms up.
        for name, rival in rivals.items():
            started = time.process_time()
            rival()
            times[name].append(time.process_time() - started)
            shutil.rmtree(folder / "out")
    one, three = (median(seconds[1:]) for seconds in times.values())
    return f"one pass {one:.2f} s, three jobs {three:.2f} s, ratio {three / one:.2f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        addresses = ConfigSource([RECIPE], {}).read()["corpora"]["reddit"]["dumps"]
        if all(dumps := [find_in_mirror(File(**address)) for address in addresses]):
            print(f"  the recipe's dumps: {measure(list(map(str, dumps)), folder, 5)}", flush=True)
        in_own_process(write_dump, folder / "RC.zst", GENERATED_BYTES, b"")
        print(f"  a generated dump of 20 MB: {measure([str(folder / 'RC.zst')], folder, 2)}")
