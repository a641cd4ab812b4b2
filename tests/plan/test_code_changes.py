"""An edit to the code retrains nothing, and is never passed over in silence."""

import re

import pytest

from seqmill.errors import UserError
from seqmill.store.code import fingerprints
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


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [("mine", "int = 8", "int = 16"), ("layers", "1", "2")],
    ids=["a default", "a module that is imported in a function"],
)
def test_an_edit_is_announced_wherever_results_are_shown(own, module, old, new):
    own.edit("parts.py", "A comment", "Another comment")
    assert own.run() == [] and "code has changed" not in own.output
    own.edit(f"{module}.py", old, new)
    assert own.run() == []
    assert f"  train: {module}\n" in own.output and "`-R train`" in own.output
    own.command("status")
    assert f"  train: {module}\n" in own.notices


def test_compare_and_the_report_name_changed_code(finished, monkeypatch):
    edited = "seqmill.families.transformer.layers"

    def after_an_edit(modules):
        return {
            name: "new" if name == edited else old for name, old in fingerprints(modules).items()
        }

    monkeypatch.setattr("seqmill.reporting.code_changes.fingerprints", after_an_edit)
    finished.command("compare", "--format=json")
    assert f"  train: {edited}\n" in finished.notices
    finished.run()
    assert "The code has changed since some results were made" in finished.read(
        "results/report.html"
    )


def test_many_changes_to_seqmill_itself_share_one_line(own, monkeypatch):
    monkeypatch.setattr("seqmill.reporting.code_changes.fingerprints", lambda modules: {})
    own.command("status")
    assert "  train: layers, mine, parts\n" in own.notices
    [line] = [line for line in own.notices.splitlines() if "seqmill" in line.partition(":")[2]]
    assert re.fullmatch(r"  parse, .*train, .*: \d+ modules of seqmill", line)


def test_a_setting_that_no_job_would_see_is_refused(own):
    own.base["extra"] = {"words": 5}
    assert "bpe" in own.run()
    own.base["sweep"] = {"extra.width": [8, 16]}
    with pytest.raises(UserError, match=r"`extra\.width` would have no effect.*`sections`"):
        own.run()


def test_a_job_that_waits_imports_the_users_modules_as_they_were(project):
    project.write(
        "subtitles.py",
        block("steps.md", "python", 2) + "\nassert __file__.endswith('project/subtitles.py')",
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
