"""An analysis of a system's outputs, as a step."""

import json
from collections import Counter
from pathlib import Path


def missed_words(inputs: dict[str, Path], params: dict[str, int], out: Path) -> None:
    """Write the words of the references that the outputs most often lack."""
    missed: Counter[str] = Counter()
    with inputs["items"].open("rb") as items, inputs["outputs"].open("rb") as outputs:
        for item, output in zip(items, outputs, strict=True):
            missed += Counter(json.loads(item)["target"].split()) - Counter(output.decode().split())
    lines = [f"{count}\t{word}\n" for word, count in missed.most_common(params["shown"])]
    (out / "missed.txt").write_text("".join(lines), encoding="utf-8")
