"""Learning curves beside the schedules that shaped them, as an SVG picture."""

from collections import defaultdict
from io import BytesIO
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from seqmill.reporting.comparison.systems import System
from seqmill.store.freshness import Freshness
from seqmill.training.metrics import METRICS_FILE, read_metrics

# Okabe and Ito's, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
PANELS = {
    "train/loss": "Training loss",
    "dev/loss": "Dev loss",
    "dropout": "Dropout",
    "learning_rate": "Learning rate",
}
MOST_POINTS = 400
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "seqmill",
    "text.usetex": False,
}


def colours_of(systems: list[System]) -> dict[str, str]:
    return dict(zip((system.name for system in systems), cycle(COLOURS)))


def draw_curves(systems: list[System], store: Freshness) -> bytes:
    """One line per seed. The page holds the legend, so no text of the user's is drawn here."""
    with rc_context(STYLE):
        figure = Figure(figsize=(11, 2.4))
        figure.subplots_adjust(left=0.045, right=0.99, bottom=0.19, top=0.89, wspace=0.3)
        axes = dict(zip(PANELS, figure.subplots(1, len(PANELS), sharex=True), strict=True))
        for system, colour in zip(systems, colours_of(systems).values(), strict=True):
            for pipeline in (each for each in system.pipelines if each.variant.trains):
                curves = defaultdict(list)
                for point in read_metrics(
                    store.folder(pipeline.weights.address).out / METRICS_FILE
                ):
                    curves[point.key].append((point.step, point.value))
                for key in curves.keys() & axes.keys():
                    points = sorted(curves[key])[::-1][:: 1 + len(curves[key]) // MOST_POINTS]
                    marker = "." if len(points) < 20 else ""
                    axes[key].plot(*zip(*points, strict=True), color=colour, lw=1.2, marker=marker)
        for key, title in PANELS.items():
            axes[key].set(title=title, xlabel="update")
            axes[key].locator_params(nbins=4)
        picture = BytesIO()
        figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return picture.getvalue()
