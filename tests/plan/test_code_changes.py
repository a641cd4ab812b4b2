"""An edit to the code is a new job. The old result is kept, and an upgrade is no edit."""

import re

import pytest

import seqmill
from seqmill.cli.models import find_model
from seqmill.engine.steps import STEPS
from seqmill.engine.store.code import fingerprints as code
from seqmill.errors import UserError
from tests import cheap as cheap_steps
from tests.project import block

FAMILY = """
from seqmill import extend


class Extra(extend.Settings):
    width: int = 8
    words: int = 100


class MySettings(extend.FamilySettings):
    extra: Extra = Extra()


class MyFamily(extend.Family):
    item, settings = extend.Pair, MySettings
    encoder = model = search = scorer = "parts:build"

    def preparations(self, settings):
        words = Extra(words=settings.extra.words)
        return {"words": extend.Preparation("words", "parts:count", words, step="bpe")}
"""
PARTS = """
def build():
    import layers  # A comment.
"""


@pytest.fixture
def own(cheap):
    for name, text in (("mine.py", FAMILY), ("parts.py", PARTS), ("layers.py", "SCALE = 1")):
        cheap.write(name, text)
    cheap.base["family"] = "mine:MyFamily"
    cheap.run()
    return cheap


@pytest.fixture
def layered(cheap):
    cheap.write("layer.py", 'def Layer():\n    """Scales."""\n    return 1  # By one.\n')
    cheap.base["model"] = {"replace": {"new": {"layer": "*", "by": "layer:Layer"}}}
    cheap.run()
    return cheap


@pytest.fixture
def checkout(monkeypatch):
    """Pretends that seqmill has this release, and that these of its modules are edited."""
    real = code.fingerprints

    def pretend(release, **edits):
        def fingerprints(modules):
            found = real(modules).items()
            return {name: mark + edits.get(name.rpartition(".")[2], "") for name, mark in found}

        monkeypatch.setattr(code, "fingerprints", fingerprints)
        for user in (
            "engine.plan.jobs.code_versions",
            "engine.store.provenance",
            "snakemake.invocation",
        ):
            monkeypatch.setattr(f"seqmill.{user}.this_release", lambda: release)

    return pretend


def test_an_edited_layer_trains_again_and_undoing_the_edit_costs_nothing(layered):
    first = layered.weights(), layered.scores()
    layered.edit("layer.py", "Scales.", "Multiplies.")
    layered.edit("layer.py", "By one", "By anything")
    assert layered.run() == []

    layered.edit("layer.py", "return 1", "return 0")
    assert "layer.py has changed" in layered.command("status")
    assert layered.run() == ["decode", "package", "score", "train"]
    assert "train base: layer.py has changed" in layered.output
    assert layered.weights() != first[0] and layered.scores() != first[1]

    layered.edit("layer.py", "return 0", "return 1")
    assert layered.run() == [] and (layered.weights(), layered.scores()) == first


def test_seeds_never_pool_two_versions_of_the_code(layered):
    layered.edit("layer.py", "return 1", "return 0")
    layered.base["seeds"] = 2
    assert layered.run().count("train") == 2


def test_old_weights_are_not_run_through_new_code(layered):
    link = "results/experiments/base/model"
    layered.edit("layer.py", "return 1", "return 0")
    layered.config["experiments"]["again"] = {"corpus": "tiny", "models": [link]}
    with pytest.raises(UserError, match=r"trained before layer\.py was edited"):
        layered.run()
    del layered.config["experiments"]["again"]
    with layered.entered():
        with pytest.raises(UserError, match=r"layer\.py has changed.*seqmill accept base"):
            find_model("base")
        for opening in (find_model, seqmill.load):
            with pytest.raises(UserError, match=r"trained before layer\.py was edited"):
                opening(link)
    layered.command("accept", "base")
    with layered.entered():
        assert find_model("base")[0].resolve() == find_model(link)[0].resolve()


def test_accept_keeps_the_result_that_was_last_used(layered):
    first = layered.weights()
    for old, new in (("return 1", "return 2"), ("return 2", "return 1")):
        layered.edit("layer.py", old, new)
        layered.run()
    layered.edit("layer.py", "return 1", "return 3 - 2")
    assert re.search(
        "train base: keeps the result of .* layer.py", layered.command("accept", "base")
    )
    assert "No result is out of date" in layered.command("accept", "base")
    assert layered.run() == [] and layered.weights() == first
    layered.edit("layer.py", "3 - 2", "4 - 2")
    assert "train" in layered.run()


def test_accept_reaches_a_training_whose_data_comes_from_the_edited_module(layered):
    splits = layered.config["corpora"]["tiny"]["splits"]
    copy = {"command": "cp {inputs.a} {out}/a", "inputs": {"a": "data/train.en"}}
    layered.config["steps"] = {"copy": copy | {"code": ["layer.py"]}}
    splits["train"]["source"] = {"step": "copy", "output": "a"}
    layered.run()
    layered.edit("layer.py", "return 1", "return 3 - 2")
    layered.command("accept", "base")
    assert layered.run() == ["step"]


def test_an_interrupted_training_resumes_only_under_its_own_code(layered, monkeypatch):
    found = []

    def train(task):
        checkpoint = task.work / "checkpoint"
        found.append(checkpoint.exists())
        checkpoint.write_text(cheap_steps.digest_of(task), encoding="utf-8")
        raise UserError("stopped")

    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    layered.base["train"]["seed"] = 2
    layered.write("layer.py", "def Layer(): return SIZE + len(open('extra').read())\nSIZE = 1")
    for size, extra in ((1, ""), (2, ""), (1, "more"), (1, "")):
        layered.write("layer.py", layered.read("layer.py")[:-1] + str(size))
        layered.write("extra", extra)
        with pytest.raises(UserError, match="stopped"):
            layered.run()
    assert found == [False, False, False, True]


@pytest.mark.parametrize(
    ("stopped", "keeps"),
    [(["2"], "its progress"), (["2", "1 + 1"], "its progress"), (["1 + 1"], "the result of")],
)
def test_accept_keeps_what_ran_before_the_edit_finished_or_not(
    layered, monkeypatch, stopped, keeps
):
    def train(task):
        raise UserError("stopped")

    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    for value in stopped:
        layered.write("layer.py", f"def Layer(): return {value}")
        with pytest.raises(UserError, match="stopped"):
            layered.run()
    layered.write("layer.py", "def Layer(): return 1 + 1")
    assert f"train base: keeps {keeps}" in layered.command("accept", "base")


def test_accept_names_the_experiments_that_the_edit_still_affects(layered):
    layered.config["experiments"]["other"] = {"extends": "base", "train": {"seed": 2}}
    layered.run()
    layered.edit("layer.py", "return 1", "return 3 - 2")
    assert layered.command("accept", "base").endswith("accept them too: other\n")


def test_forcing_one_version_leaves_the_other_alone(layered):
    first = layered.weights()
    layered.edit("layer.py", "return 1", "return 0")
    layered.run()
    layered.run(force=["train"])
    layered.edit("layer.py", "return 0", "return 1")
    assert layered.run() == [] and layered.weights() == first


def test_collecting_the_old_version_keeps_the_new_one(layered):
    layered.edit("layer.py", "return 1", "return 0")
    layered.run()
    layered.command("gc", "--delete")
    assert len(layered.jobs("train")) == 1 and layered.run() == []


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [("mine", "int = 8", "int = 16"), ("layers", "1", "2")],
    ids=["a default", "a module that is imported in a function"],
)
def test_an_edited_family_trains_again(own, module, old, new):
    own.edit("parts.py", "A comment", "Another comment")
    assert own.run() == []
    own.edit(f"{module}.py", old, new)
    assert "train" in own.run() and f"{module}.py has changed" in own.output


def test_an_edited_selection_metric_trains_again(cheap):
    cheap.write("mine.py", "def exact(outputs, items): return [1.0]")
    cheap.base.update(score={"metrics": ["mine:exact"]}, train={"select_by": "exact"})
    cheap.run()
    cheap.edit("mine.py", "1.0", "0.0")
    assert "train" in cheap.run()


def test_seqmills_own_code_counts_within_a_release(done, checkout):
    addresses = {job.address for job in done.jobs()}
    release = done.jobs("train")[0].record().release
    checkout(release, beam="edit")
    assert done.run() == ["decode"]
    checkout(release, dropout="edit")
    assert "train" in done.run() and "layers/dropout.py has changed" in done.output
    checkout(release)
    assert (
        done.run() == []
        and {job.address for job in done.last.plan.graph.jobs.values()} == addresses
    )


def test_an_upgrade_is_no_edit_but_an_edit_after_it_is(done, checkout):
    checkout("9.0", dropout="upgrade", trainer="upgrade")
    assert done.run() == []
    checkout("9.0", dropout="upgrade and edit", trainer="upgrade")
    assert "train" in done.run()
    checkout("9.0", dropout="upgrade", trainer="upgrade")
    assert done.run() == []


@pytest.mark.parametrize("edit", ["", "edit"])
def test_after_an_upgrade_the_nearest_version_is_served(done, checkout, edit):
    release, trained = done.jobs("train")[0].record().release, {}
    for each in ("", "edit"):
        checkout(release, dropout=each)
        done.run()
        trained[each] = done.last.plan.pipelines["base"].weights.address
    checkout("9.0", dropout=edit, trainer="upgrade")
    assert done.run() == [] and done.last.plan.pipelines["base"].weights.address == trained[edit]


def test_a_setting_that_no_job_would_see_is_refused(own):
    own.base["extra"] = {"words": 5}
    assert "bpe" in own.run()
    own.base["sweep"] = {"extra.width": [8, 16]}
    with pytest.raises(UserError, match=r"`extra\.width` would have no effect.*`sections`"):
        own.run()


def test_a_job_that_waits_imports_the_users_modules_as_they_were(project):
    project.write(
        "subtitles.py",
        block("steps.md", "python", 2)
        + "\nassert __file__.endswith('project/subtitles.py')"
        + "\nimport tempfile\ntempfile.gettempdir()",  # A watched job must get past its first call.
    )
    project.write("films.txt", "1\nYes.\nJa.\n")
    project.config["corpora"]["tiny"]["splits"]["train"] = {
        "format": "subtitles:Subtitles",
        "file": {"step": "spoil", "output": "films.txt"},
    }
    project.config["steps"] = {
        "spoil": {"command": "cp films.txt {out}; echo 'half an edit' > subtitles.py"},
        "read": {
            "command": "cp {inputs.a} {out}",
            "inputs": {"a": {"corpus": "tiny", "split": "train"}},
        },
    }
    project.snakemake("read")
    assert "Ja." in project.read("results/steps/read/items.jsonl")
