"""Speed and memory, as ratios measured in one run. See docs/benchmarks.md."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "lib"))  # For a checkout that is not installed.
