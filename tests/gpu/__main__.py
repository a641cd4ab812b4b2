"""python -m tests.gpu [pytest's options]: what `make test-gpu` runs. It installs nothing."""

import sys
from importlib import import_module
from pathlib import Path

from tests.gpu import stand_ins

folder = Path(__file__).parent
sys.path.insert(0, str(folder.parents[1] / "lib"))
stand_ins.install()
pytest = import_module("pytest")  # Only now, as `install` says what to do if it is missing.
# Without tests/conftest.py, which imports Snakemake and hides all GPUs.
files = [
    str(folder / name) for name in ("test_families.py", "test_attention.py", "test_kernels.py")
]
sys.exit(pytest.main([*files, f"--confcutdir={folder}", *sys.argv[1:]]))
