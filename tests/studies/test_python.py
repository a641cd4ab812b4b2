"""`seqmill.Project`, and `seqmill profile`."""

import json
import os
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import seqmill
from tests.project import CHECKOUT, Project, block
from tests.tiny import number_pairs, write_pairs


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("python"))
    splits = project.config["corpora"]["tiny"]["splits"]
    splits["test"] = write_pairs(project.folder, "test", number_pairs(6, seed=3))
    project.base["train"]["epochs"], project.base["seeds"] = 1, 2
    project.config["experiments"]["deep"] = {"extends": "base", "model": {"layers": 2}}
    theirs = {"corpus": "tiny", "outputs": {"test": "data/test.de"}}
    project.config["experiments"]["theirs"] = theirs
    project.run()
    return project


def test_settings_are_typed_columns_and_each_seed_has_its_rows(finished):
    scores = seqmill.Project(finished.folder).scores().query("split == 'test' and metric == 'bleu'")
    kinds = [str(scores[key].dtype) for key in ("model.layers", "model.dropout", "bpe.joint")]
    assert kinds == ["Int64", "Float64", "boolean"]
    assert scores["train.seed"].dropna().tolist() == [1, 2, 1, 2]
    for row in scores.itertuples():
        stored = finished.scores(row.variant)["test"]["bleu"]
        assert (row.value, row.low, row.high) == (stored["value"], stored["low"], stored["high"])


def test_the_tables_hold_what_the_files_and_the_command_give(finished):
    project = seqmill.Project(finished.folder)
    outputs = project.outputs("base/train.seed=1", "test")
    assert (
        outputs.output.tolist() == finished.read("results/experiments/base/test.hyp").splitlines()
    )
    assert project.load("base").predict(outputs.source) == outputs.output.tolist()
    assert project.curves("deep").query("curve == 'dev/loss'").variant.nunique() == 2
    [printed] = json.loads(finished.command("compare", "--format=json"))["comparisons"]
    compared = project.compare()
    assert compared.system.tolist() == [row["name"] for row in printed["rows"]]
    assert compared.verdict.tolist() == [row["verdict"] for row in printed["rows"]]
    with pytest.raises(seqmill.UserError, match="Did you mean `deep`"):
        project.scores("deap")


@pytest.mark.slow
def test_the_manuals_example_runs_in_jupyter_and_shows_progress(finished, tmp_path, monkeypatch):
    project = finished.copy_to(tmp_path)
    project.base["decode"]["beam"] = 1
    project.base["seeds"] = None
    project.save()
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "lib"), prepend=os.pathsep)
    cell = nbformat.v4.new_code_cell(block("studies.md", "python"))
    notebook = nbformat.v4.new_notebook(cells=[cell])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.get("text", "") for output in cell.outputs)
    assert "jobs done, 1 running" in printed or "jobs done, 2 running" in printed
    assert "decode base test" in printed and "model.layers" in printed and "\0" not in printed


def test_a_config_from_python_runs_in_a_bare_folder_and_a_failure_has_its_message(tmp_path):
    step = {"command": "echo no luck with {params.n} >&2; exit 3", "params": {"n": np.int64(7)}}
    project = seqmill.Project(tmp_path, {"steps": {"mine": step}, "tracking": {"enabled": False}})
    with pytest.raises(
        seqmill.UserError, match=r"(?s)^`step mine` failed: .*no luck with 7.*Its log"
    ):
        project.run("mine", cores=1)
    with pytest.raises(seqmill.UserError, match=r"steps\.mine\.comand: unknown key"):
        seqmill.Project(tmp_path, {"steps": {"mine": {"comand": Path("true")}}}).run()


def test_profiling_leaves_the_store_as_it_is(finished, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in finished.results.glob("store/train/**/*")}

    before = stamps()
    printed = finished.command("profile", "deep", "--updates=2", "--trace", tmp_path / "trace.json")
    assert "deep/train.seed=1: 2 updates of" in printed and "aten::mm" in printed
    assert json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert stamps() == before
