"""The file in which scoring keeps each item's own scores, for `seqmill diff` and the report."""

import json
import math
from pathlib import Path

import numpy as np

from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_text
from seqmill.scoring.bootstrap import ItemStatistics

ITEM_SCORES_FORMAT = 1


def write_item_scores(path: Path, statistics: dict[str, ItemStatistics]) -> None:
    metrics = {
        metric: [None if math.isnan(score) else score for score in rounded_item_scores(each)]
        for metric, each in statistics.items()
    }
    stored = {"format": ITEM_SCORES_FORMAT, "metrics": metrics}
    write_text(path, json.dumps(stored, separators=(",", ":")))


def read_item_scores(path: Path) -> dict[str, np.ndarray]:
    """By metric, [items], with NaN for an item that has no score."""
    stored = read_json(path)
    check_format(stored["format"], ITEM_SCORES_FORMAT, path)
    return {metric: np.array(scores, np.float64) for metric, scores in stored["metrics"].items()}


def rounded_item_scores(statistics: ItemStatistics) -> list[float]:
    """Six digits keep the file small, and keep rounding errors from counting as differences."""
    return [float(f"{score:.6g}") for score in statistics.item_scores().tolist()]
