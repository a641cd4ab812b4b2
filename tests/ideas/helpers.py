import sys
from pathlib import Path


def forget_modules_in(folder):
    """Tests run in one process, and their users' modules share names."""
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(folder):
            del sys.modules[name]


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()
