from types import SimpleNamespace

import numpy as np
import pytest
import torch

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.graphs.settings import GraphsJob
from seqmill.data.graphs.training_graphs import TrainingGraphs, build_training_graphs
from seqmill.families.tdnn_lstm import TdnnLstmSettings
from seqmill.files.atomic import write_json
from seqmill.models.tdnn_lstm import TdnnLstm

SMALL = {
    "layers": [[-1, 0, 1], "lstm", [-3, 0, 3], "lstm"],
    **{"width": 5, "cells": 4, "projection": 3, "recurrent": 2},
}


@pytest.fixture
def build(tmp_path):
    """An untrained model of these transcripts, its graphs, and a maker of random examples."""

    def parts_of(texts=("ab a", "b", "aa b"), size=3, model=(), lexicon=None, **sections):
        if lexicon:
            (tmp_path / "lexicon.txt").write_text(lexicon, encoding="utf-8")
            sections["units"] = {**sections.get("units", {}), "lexicon": tmp_path / "lexicon.txt"}
        settings = TdnnLstmSettings(model=SMALL | dict(model), **sections)
        inputs = {"parsed.train": [Utterance("", text) for text in texts]}
        job = GraphsJob(units=settings.units, objective=settings.objective.kind)
        build_training_graphs(job, inputs, tmp_path)
        write_json(tmp_path / "statistics.json", {"mean": [0] * size, "deviation": [1] * size})
        graphs, random = TrainingGraphs(tmp_path), np.random.default_rng(0)

        def example(text, num_frames):
            return {
                "features": random.normal(size=(num_frames, size)).astype(np.float32),
                "speaker_vector": random.normal(size=settings.speaker_vector_size).astype("f"),
                **graphs.numerator(text.split())._asdict(),
            }

        torch.manual_seed(0)
        model = TdnnLstm(settings, {"statistics": tmp_path, "graphs": tmp_path})
        return SimpleNamespace(model=model, graphs=graphs, example=example, inputs=inputs)

    return parts_of
