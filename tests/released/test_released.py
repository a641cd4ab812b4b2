"""What users stored with a release opens in every later one."""

import gzip
import json
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path
from pkgutil import resolve_name

import pytest

import seqmill
from seqmill.data.corpora import FORMATS
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.old_formats.format_2 import stored_listing
from seqmill.errors import UserError
from seqmill.families import FAMILIES
from seqmill.files.atomic import read_json
from seqmill.results.mlflow.database import database_uri
from seqmill.results.mlflow.sync import sync
from seqmill.results.report import update_report
from tests.project import Project, command, run_in_process
from tests.tracking import runs_of

ARCHIVES = sorted(
    path for path in Path(__file__).parent.glob("*/*.tar.xz") if path.name != "study.tar.xz"
)


def unpacked(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    project = Project(folder, read_json(folder / "config" / "config.yaml"))
    project.expected = read_json(folder / "expected.json")
    return project


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def released(request, tmp_path):
    return unpacked(request.param, tmp_path / "project")


def test_every_family_that_a_release_has_shipped_has_one():
    shipped = FAMILIES.keys() - {"huggingface", "conformer"}  # No release has had the latter.
    assert {path.name.removesuffix(".tar.xz") for path in ARCHIVES} == shipped


def test_its_jobs_keep_their_hashes_and_scores(released):
    assert released.command("status") == f"base: {len(released.jobs())} done\n"
    assert "need every job" in released.command("gc")
    [comparison] = json.loads(released.command("compare", "--format=json"))["comparisons"]
    stored = released.expected["scores"][comparison["split"]][comparison["metric"]]
    assert comparison["rows"][0]["scores"][comparison["metric"]]["value"] == stored["value"]


def test_an_upgrade_is_one_line_and_its_results_are_reused_by_content(tmp_path):
    project = unpacked(next(path for path in ARCHIVES if "transformer" in path.name), tmp_path)
    project.config["tracking"], weights = {"enabled": False}, project.weights()
    assert project.run() == []
    said = [line for line in project.output.splitlines() if line.startswith("seqmill: ")]
    assert len(said) == 1 and "9 results were made by seqmill 0.1.0" in said[0]

    (tmp_path / "data/train.de").write_bytes(
        (tmp_path / "data/train.de").read_bytes().replace(b"\n", b"\r\n")
    )
    # A model folder lists every setting, so one of this release differs from the old one.
    assert project.run() == ["decode", "package", "parse"] and project.weights() == weights


def test_its_store_is_used_with_the_raw_data_gone(released):
    shutil.rmtree(released.folder / "data")
    assert released.command("status") == f"base: {len(released.jobs())} done\n"


def test_its_model_folder_predicts_alone(released, tmp_path):
    inputs, outputs = released.expected["inputs"], released.expected["outputs"]
    assert released.command("predict", "base", stdin=inputs) == outputs
    assert outputs.strip() and outputs.count("\n") == inputs.count("\n")

    alone = shutil.copytree(released.results / "experiments/base/model", tmp_path / "model")
    shutil.rmtree(released.results)
    with chdir(released.folder):
        found = seqmill.load(alone).predict(inputs.splitlines(), **released.base.get("decode", {}))
    assert found == outputs.splitlines()


def test_its_run_opens_and_serves_its_model(released, monkeypatch):
    import mlflow.pyfunc

    assert sync(released.results) == {}
    [run] = runs_of(released)
    assert run.info.status == "FINISHED" and "dev/loss" in run.data.metrics
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri(released.results))
    monkeypatch.chdir(released.folder)
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    expected = released.expected
    assert model.predict(expected["inputs"].splitlines()) == expected["outputs"].splitlines()


def test_its_checkpoint_continues_and_its_model_fine_tunes(released):
    [before] = (read_json(job.out / "training.json") for job in released.jobs("train"))
    longer = {"continue_from": "base", "epochs": len(before["epochs"]) + 1}
    tuned = {"init_from": "results/experiments/base/model", "max_updates": 2}
    released.config["experiments"] |= {
        "longer": {"train": longer},
        "tuned": {"extends": "base", "train": tuned},
    }
    out, plan = run_in_process(released.folder, released.config, ("train",))
    after, anew = (
        read_json(out(plan.pipelines[n].weights) / "training.json") for n in ("longer", "tuned")
    )
    assert after["epochs"][:-1] == before["epochs"] and after["updates"] > before["updates"]
    first, last = (before["epochs"][index]["dev"]["loss"] for index in (0, -1))
    assert anew["epochs"][0]["dev"]["loss"] < first and last < first


def test_predict_reads_files_in_any_ordinary_form(tmp_path, monkeypatch):
    project = unpacked(next(path for path in ARCHIVES if "transformer" in path.name), tmp_path)
    monkeypatch.chdir(tmp_path)
    inputs, outputs = project.expected["inputs"], project.expected["outputs"]
    windows = inputs.replace("\n", "\r\n").removesuffix("\r\n").encode("utf-16")
    Path("in.gz").write_bytes(gzip.compress(windows))
    assert command("predict", "base", "in.gz", "-", stdin=windows) == outputs * 2
    assert command("predict", "base", stdin="") == ""
    for arguments, message in (
        (["missing.txt"], "no file missing.txt"),
        (["--decode", "baem=2"], "Did you mean `beam`"),
        (["--decode", "beam"], "key=value"),
        ([], "the piped input, line 1: the byte 0xe9"),
    ):
        with pytest.raises(UserError, match=message):
            command("predict", "base", *arguments, stdin=b"caf\xe9\n")


def test_predict_takes_audio_files_as_arguments(tmp_path):
    project = unpacked(next(path for path in ARCHIVES if "deepspeech2" in path.name), tmp_path)
    paths = project.expected["inputs"].splitlines()
    assert project.command("predict", "base", *paths) == project.expected["outputs"]


def test_its_report_is_drawn(released, monkeypatch):
    monkeypatch.chdir(released.folder)
    report = released.results / "report.html"
    report.unlink()
    update_report(Plan(released.config, released.results), Freshness(released.results))
    assert 'class="card outputs"' in report.read_text(encoding="utf-8")


def test_its_jobs_name_modules_that_have_moved(tmp_path):
    project = unpacked(next(path for path in ARCHIVES if "deepspeech2" in path.name), tmp_path)
    files = [file for job in project.jobs("parse") for file in job.spec().files.values()]
    assert files
    for file in files:
        assert resolve_name(stored_listing(file["listing"]).settings_class) in FORMATS.values()
    [training] = project.jobs("train")
    assert "is finished" in project.command("run", training.path)
    with pytest.raises(UserError, match=r"an earlier release .* `-R train`"):
        project.command("run", training.path, "--force")
    assert project.command("status") == f"base: {len(project.jobs())} done\n"
