"""python -m tests.gpu [pytest's options]: what `make test-gpu` runs. It installs nothing."""

import sys
from pathlib import Path

import pytest

from tests.gpu import stand_ins

folder = Path(__file__).parent
sys.path.insert(0, str(folder.parents[1] / "lib"))
stand_ins.install()
# Without tests/conftest.py, which imports Snakemake and hides all GPUs.
sys.exit(pytest.main([str(folder / "test_families.py"), f"--confcutdir={folder}", *sys.argv[1:]]))
