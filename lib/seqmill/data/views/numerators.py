"""A transcript as the graph of all the ways to say it."""

from typing import Any

import numpy as np

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.graphs.graph import Graph
from seqmill.data.graphs.settings import GraphsJob
from seqmill.data.graphs.training_graphs import TrainingGraphs, build_training_graphs
from seqmill.data.part import Assets, Preparation
from seqmill.data.views.view import View


class NumeratorGraph(View):
    """The fields of a `Graph`, and `frames_needed`, the length of its shortest path."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        self._graphs, self._text = TrainingGraphs(assets["graphs"]), settings.text

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        job = GraphsJob(text=settings.text, units=settings.units, objective=settings.objective.kind)
        return {"graphs": Preparation("training-graphs", build_training_graphs, job)}

    def encode(self, item: Utterance) -> Example:
        graph = self._graphs.numerator(self._text.apply(item.text or "").split())
        return {**graph._asdict(), "frames_needed": np.array([graph.shortest_path()], np.int32)}


class OptionalNumeratorGraph(NumeratorGraph):
    """For a model that may have an LF-MMI head among others. Its fields start with `graph_`."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        self._is_used = "graphs" in assets
        if self._is_used:
            super().__init__(settings, assets)

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return super().preparations(settings) if "lf-mmi" in settings.model.decoders else {}

    def encode(self, item: Utterance) -> Example:
        fields = super().encode(item) if self._is_used else {}
        return {f"graph_{name}": values for name, values in fields.items()}

    @staticmethod
    def within(example: Example) -> Graph:
        return Graph(*(example[f"graph_{name}"] for name in Graph._fields))
