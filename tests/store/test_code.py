import pytest

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.code.fingerprints import fingerprint_of_file, fingerprints
from seqmill.families import FAMILIES
from tests.project import Project
from tests.tiny import tiny_config

SOURCE = """
def greet(name, times=0, *, loud=False):
    width = 3
    return f"{name!r:>{width}} says " f"{{hi}} {times:.1f}" + "é" * times


class Greeter:
    count: int = 0
"""


@pytest.fixture
def fingerprint(tmp_path):
    def of(source):
        (tmp_path / "module.py").write_text(source, encoding="utf-8")
        return fingerprint_of_file(tmp_path / "module.py")

    return of


def test_comments_docstrings_and_layout_are_not_code(fingerprint):
    edited = SOURCE.replace("    width = 3", '    """Says hi."""\n\n    width = (3)  # Three.')
    assert fingerprint(edited) == fingerprint(SOURCE)


def test_any_other_edit_is(fingerprint):
    edits = [("3", "4"), ("times=0", "times=False"), ("says ", "says"), (".1f", ".2f"), ("*,", "")]
    sources = [SOURCE, *(SOURCE.replace(*edit) for edit in edits)]
    assert len(set(map(fingerprint, sources))) == len(sources)


def test_the_fingerprint_is_the_same_on_every_python(fingerprint):
    assert fingerprint(SOURCE) == "b4e3478187cba107"


def test_a_models_code_includes_what_it_imports_but_not_its_search():
    modules = fingerprints(["seqmill.models.transformer"])
    assert {"seqmill.models.layers.transformer", "seqmill.models.layers.dropout"} <= modules.keys()
    assert "seqmill.search.beam" not in modules


def test_an_installed_package_of_the_users_is_followed(tmp_path, monkeypatch):
    package = tmp_path / "their_family"
    package.mkdir()
    (package / "__init__.py").write_text("import json\nfrom . import model", encoding="utf-8")
    (package / "model.py").write_text("from .layers import WIDTH", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for width in (1, 2):
        (package / "layers.py").write_text(f"WIDTH = {width}", encoding="utf-8")
        found.append(fingerprints(["their_family"]).items())
    assert len(found[0]) == 3
    assert {module for module, _ in found[0] ^ found[1]} == {"their_family.layers"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_counts_its_network_and_no_search_scoring_or_planning(tmp_path, family):
    pretrained = {"pretrained": {"hf": "owner/name"}} if family == "huggingface" else {}
    project = Project(tmp_path, tiny_config(tmp_path, "transformer" if pretrained else family))
    if pretrained:
        project.config["experiments"]["base"] = {"family": family, "corpus": "tiny", **pretrained}
    project.base.setdefault("train", {})["select_by"] = "loss"
    with project.entered():
        pipeline = Plan(project.config, project.results).pipelines["base"]
    code, family = pipeline.weights.code.keys(), pipeline.variant.family
    assert {*family.modules_of("model"), family.__module__, "seqmill.training.trainer"} <= code
    others = ("search", "scoring", "tasks", "results", "cli", "engine.plan", "engine.runner")
    found = {name for name in code if name.removeprefix("seqmill.").startswith(others)}
    # A CTC head reports its WER on dev, by which a training may choose its epoch.
    wer = set(fingerprints(["seqmill.scoring.error_rates"]))
    assert found <= (wer if {"wer", "ctc_wer"} & set(family.statistics) else set())
    assert set(family.modules_of("search")) <= pipeline.decoded["dev"].code.keys()
    assert set(family.modules_of("scorer")) <= pipeline.scored["dev"].code.keys()


def test_a_training_that_decodes_dev_counts_its_search_and_scorer(cheap):
    cheap.base["train"]["select_by"] = "bleu"
    with cheap.entered():
        code = Plan(cheap.config, cheap.results).pipelines["base"].weights.code
    assert {"seqmill.search.beam", "seqmill.scoring.translation"} <= code.keys()
