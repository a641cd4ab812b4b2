"""pytorch-tree-lstm. It needs only torch and numpy, so it can run in the benchmark's process."""

import subprocess
import sys
from importlib import import_module
from types import ModuleType

from benchmarks.peers.environment import FOLDER

PACKAGE = "pytorch-tree-lstm==0.1.3"


def import_treelstm() -> ModuleType:
    target = FOLDER / "tree-lstm"
    if not (target / "treelstm").exists():
        print(f"Installing {PACKAGE} into {target}", flush=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*install, "--target", target, PACKAGE], check=True)
    sys.path.append(str(target))
    return import_module("treelstm")
