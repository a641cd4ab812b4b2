"""pytorch-tree-lstm. It needs only torch and numpy, so it can run in the benchmark's process."""

from importlib import import_module
from types import ModuleType

from benchmarks.peers.environment import add_to_path


def import_treelstm() -> ModuleType:
    add_to_path("tree-lstm", "pytorch-tree-lstm==0.1.3")
    return import_module("treelstm")
