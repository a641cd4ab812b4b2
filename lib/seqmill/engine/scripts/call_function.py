"""Calls the function of a step, as `python call_function.py <call.json>`.

This may run in a conda environment that has no seqmill and an older Python, so it uses neither.
"""

import json
import sys
from importlib import import_module
from pathlib import Path


def main(call_file: str) -> None:
    call = json.loads(Path(call_file).read_bytes())
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    sys.path.insert(0, call["folder"])
    module, _, name = call["function"].partition(":")
    function = getattr(import_module(module), name, None)
    if not callable(function):
        sys.exit(f"the module `{module}` has no function `{name}`")
    inputs = {
        key: list(map(Path, paths)) if isinstance(paths, list) else Path(paths)
        for key, paths in call["inputs"].items()
    }
    function(inputs, call["params"], Path(call["out"]))


if __name__ == "__main__":
    main(sys.argv[1])
