"""python -m benchmarks [name ...]"""

import platform
import sys
from importlib import import_module
from pathlib import Path

import torch

from seqmill.models.hardware.devices import open_device
from tests.gpu import stand_ins

BY_DEFAULT = ("training", "hmm", "search", "speech", "lfmmi", "trees", "no_op")
ALL = (
    *BY_DEFAULT,
    "tuned",
    "ctc_search",
    "conformer",
    "launches",
    "gpu",
    "reddit",
    "scale",
    "shards",
    "readers",
    "one_pass",
    "scoring",
    "report",
    "pretrained",
    "prompts",
    "recordings",
)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


names = sys.argv[1:] or BY_DEFAULT
if unknown := set(names) - set(ALL):
    sys.exit(f"There is no benchmark `{unknown.pop()}`. Choose from: {', '.join(ALL)}.")
if names == ["gpu"]:  # It must run on any machine that has a GPU and torch.
    stand_ins.install()
open_device("cpu", threads=1)
print(f"{processor()}, one thread, torch {torch.__version__}")
for name in names:
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main()
