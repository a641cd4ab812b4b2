"""python clean.py ITEMS OUT RATIO

Keeps the pairs in which neither side has more than RATIO times the other's words.
"""

import json
import sys
from pathlib import Path

items, out, ratio = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
dropped = 0
with (
    items.open(encoding="utf-8") as lines,
    (out / "train.en").open("w", encoding="utf-8") as sources,
    (out / "train.de").open("w", encoding="utf-8") as targets,
):
    for pair in map(json.loads, lines):
        shorter, longer = sorted(len(pair[side].split()) for side in ("source", "target"))
        if longer <= ratio * shorter:
            print(pair["source"], file=sources)
            print(pair["target"], file=targets)
        else:
            dropped += 1
print(f"dropped {dropped} pairs")
