from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.views.labels import Labels
from seqmill.data.views.numerators import OptionalNumeratorGraph
from seqmill.engine.trained.network import new_model
from seqmill.families import find_family
from seqmill.files.atomic import write_json
from seqmill.settings import checked, merged

FEATURES = 7
SMALL = {
    **{"layers": 1, "width": 8, "heads": 2, "feed_forward": 8, "kernel": 3},
    **{"channels": 2, "decoder_layers": 1},
    "decoders": {"ctc": 0.3, "attention": 0.7, "transducer": 1, "lf-mmi": 0.5},
}
TEXTS = ["ab a", "b", "b", "ba b", "a a"]
FAMILY = find_family("conformer")


@pytest.fixture(scope="session")
def assets(tmp_path_factory):
    """What the family prepares from TEXTS. The units are the space, `a` and `b`."""
    folders = {"statistics": tmp_path_factory.mktemp("statistics")}
    statistics = {"mean": [0] * FEATURES, "deviation": [1] * FEATURES}
    write_json(folders["statistics"] / "statistics.json", statistics)
    jobs = FAMILY.preparations(checked(FAMILY.settings, {"model": SMALL}))
    train = [Utterance("", text) for text in TEXTS]
    for name in ("units", "graphs", "language-model", "decoding-graph"):
        job, out = jobs[name], tmp_path_factory.mktemp(name)
        run = resolve_name(job.function) if isinstance(job.function, str) else job.function
        run(job.settings, folders | {"parsed.train": train}, out)
        folders[name] = out
    return folders


@pytest.fixture
def build(assets):
    """A model with random weights, a maker of its examples, and a maker of its searches."""

    def parts_of(seed=0, **sections):
        sections = merged({"model": SMALL}, sections)
        settings, random = checked(FAMILY.settings, sections), np.random.default_rng(0)
        torch.manual_seed(seed)
        model = new_model(FAMILY, settings, assets).eval()
        with torch.no_grad():  # So that no layer is zero, and the outputs differ by their input.
            for weight in model.parameters():
                weight += 0.4 * torch.randn_like(weight)

        def example(text, frames):
            """It has so many frames after subsampling."""
            item, shape = Utterance("", text), (4 * frames + 3, FEATURES)
            views = (view(settings, assets) for view in (Labels, OptionalNumeratorGraph))
            targets = {key: each for view in views for key, each in view.encode(item).items()}
            return {"features": random.standard_normal(shape, np.float32), **targets}

        def search(of=model, **decode):
            """It has the language model only if `decode` gives that a weight."""
            unused = set() if {"alpha", "lm_weight"} & decode.keys() else {"language-model"}
            own = checked(FAMILY.settings, sections | {"decode": decode})
            return FAMILY.build_search(of, own, {n: assets[n] for n in assets.keys() - unused})

        return SimpleNamespace(model=model, settings=settings, example=example, search=search)

    return parts_of
