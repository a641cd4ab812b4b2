"""An experiment's model decodes as the experiment does, however it is opened."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import seqmill
from seqmill.engine.store.old_formats.corrections import suspected_fault
from seqmill.errors import UserError
from seqmill.results.mlflow.database import database_uri
from tests.ideas.helpers import forget_modules_in, lines
from tests.project import Project
from tests.released.test_released import unpacked
from tests.store.test_corrections import OLD, stored
from tests.tracking import runs_of

SHORT = {"beam": 3, "nbest": 3, "max_length_ratio": 0.3}
SIGNING_FAMILY = """
from seqmill import extend
from seqmill.families.transformer import TransformerFamily, TransformerSettings
from seqmill.search.stepwise import StepwiseSearch


class Signature(extend.Settings):
    file: extend.File | None = None


class SigningSettings(TransformerSettings):
    signature: Signature = Signature()


class Signer(StepwiseSearch):
    def search(self, examples, numbers):
        return [extend.Output(self.signature) for _ in examples]


class Signing(TransformerFamily):
    settings = SigningSettings
    sections = TransformerFamily.sections | {"decode": ("decode", "signature")}

    def build_search(self, model, settings, assets):
        search, file = Signer(model, settings, assets), settings.signature.file
        search.signature = file.local.read_text() if file else "nobody"
        return search
"""


@pytest.fixture(scope="module")
def project(finished_original, tmp_path_factory):
    """`short` shares the training of `base`, and writes shorter outputs."""
    project = finished_original.copy_to(tmp_path_factory.mktemp("folders"))
    project.config["experiments"]["short"] = {"extends": "base", "decode": SHORT}
    assert project.run() == ["decode", "score"]
    assert outputs(project, "short") != outputs(project, "base")
    return project


def outputs(project, name):
    return lines(project.results / "experiments" / name / "dev.hyp")


def model(project, name):
    return project.results / "experiments" / name / "model"


def sources(project):
    return lines(project.folder / "data/dev.en")


def test_experiments_that_share_a_training_each_have_their_own_folder(project, tmp_path):
    for name in ("base", "short"):
        subprocess.run(["cp", "-r", f"{model(project, name)}/.", tmp_path / name], check=True)
        for folder in (model(project, name), tmp_path / name):
            assert seqmill.load(folder).predict(sources(project)) == outputs(project, name)
        for argument in (name, tmp_path / name):
            printed = project.command("predict", argument, "data/dev.en")
            assert printed.splitlines() == outputs(project, name)


def test_a_keyword_takes_effect_or_is_refused(project):
    short, inputs = seqmill.load(model(project, "short")), sources(project)
    assert short.predict(inputs, beam=2, max_length_ratio=3) == outputs(project, "base")
    for keywords, message in (
        ({"nbest": 2}, "`nbest` cannot take effect"),
        ({"nbest": 3}, "`nbest` cannot take effect"),
        ({"alignments": True}, "`alignments` cannot take effect"),
        ({"seed": 2}, "`seed` has no effect.*`sampling`"),
        ({"sampling": True, "beam": 8}, "`beam` has no effect"),
    ):
        with pytest.raises(UserError, match=message):
            short.predict(inputs, **keywords)
    with pytest.raises(UserError, match="`nbest` cannot take effect"):
        project.command("predict", "base", "data/dev.en", "--decode", "nbest=2")


def test_steps_and_other_experiments_get_the_settings_with_the_folder(project, tmp_path):
    project = project.copy_to(tmp_path / "project")
    shutil.copytree(model(project, "short"), project.folder / "paper")
    given = {"model": {"experiment": "short", "output": "model"}}
    copy = {"inputs": given, "command": ["cp", "-rL", "{inputs.model}", "{out}/model"]}
    project.config["steps"] = {"copy": copy}
    project.config["experiments"] |= {
        "twice": {"models": ["paper", "paper"], "corpus": "tiny"},
        "tuned": {"corpus": "tiny", "train": {"init_from": "paper", "epochs": 0}},
    }
    project.run()
    assert outputs(project, "twice") == outputs(project, "short")
    for folder in (project.results / "steps/copy/model", model(project, "twice")):
        assert seqmill.load(folder).predict(sources(project)) == outputs(project, "short")
    assert outputs(project, "tuned") != outputs(project, "short")

    project.config["experiments"]["short"]["decode"] = {"beam": 2}
    assert "step" in project.run()
    found = seqmill.load(project.results / "steps/copy/model").predict(sources(project))
    assert found == outputs(project, "base")


def test_a_file_deleted_from_the_folder_comes_back_without_a_job(project):
    weights = project.weights("short")
    (model(project, "short") / "model.safetensors").unlink()
    assert project.run() == [] and project.weights("short") == weights


def test_a_released_store_needs_no_run_first(tmp_path):
    project = unpacked(Path(__file__).parents[1] / "released/0.1.0/transformer.tar.xz", tmp_path)
    assert seqmill.load(model(project, "base")).folder.settings().decode.beam == 2


def test_a_file_that_decoding_reads_travels_with_the_model(tmp_path, monkeypatch):
    import mlflow.pyfunc

    project = Project.create(tmp_path / "project")
    project.write("signing.py", SIGNING_FAMILY)
    project.write("name.txt", "me")
    project.base.update(family="signing:Signing", signature={"file": "name.txt"})
    project.base["train"] = {"epochs": 1, "max_updates": 1}
    project.config["tracking"] = {}
    project.run()
    assert set(outputs(project, "base")) == {"me"}
    project.command("bundle", "base", tmp_path / "base.tar.gz")
    with tarfile.open(tmp_path / "base.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    copy = shutil.copytree(model(project, "base"), tmp_path / "copy")

    (project.folder / "name.txt").unlink()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri(project.results))
    [run] = runs_of(project)
    with project.entered():
        for folder in (copy, tmp_path / "base/experiments/base/model"):
            assert seqmill.load(folder).predict(["one"]) == ["me"]
        served = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
        assert served.predict(["one"]) == ["me"]
    forget_modules_in(tmp_path)


@pytest.mark.parametrize(("section", "is_redone"), [("signature", True), ("model", False)])
def test_old_outputs_are_redone_if_their_search_lacked_a_section(tmp_path, section, is_redone):
    package, _ = stored(tmp_path, "package", {}, {"model.json": '{"settings": {"model": {}}}'})
    _, decoded = stored(tmp_path, "decode", {"sections": {section: {"a": 1}}}, {}, model=package)
    assert bool(suspected_fault(decoded, OLD)) == is_redone


DISTILLATION = """
import seqmill
from torch import nn


class Distill(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.teacher = [seqmill.load(teacher)]

    def forward(self, model, batch, outputs):
        return self.teacher[0].model(batch).total.detach()
"""


def test_a_folder_holds_the_files_that_its_params_name(finished, here):
    finished.write("mine.py", DISTILLATION)
    params = {"teacher": {"experiment": "base", "output": "model"}}
    model = {"losses": {"distill": {"by": "mine:Distill", "params": params}}}
    student = {"extends": "base", "model": model, "train": {"epochs": 1}}
    finished.config["experiments"]["student"] = student
    finished.run("student")
    sources = lines(finished.folder / "data/dev.en")
    outputs = lines(finished.results / "experiments/student/dev.hyp")
    shutil.copytree(finished.results / "experiments/student/model", here / "copy")
    shutil.copy(finished.folder / "mine.py", here)
    shutil.rmtree(finished.results)
    assert seqmill.load("copy").predict(sources) == outputs
