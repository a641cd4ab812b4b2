"""What a run holds in MLflow, and MLflow's UI in a real browser."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from seqmill.families.deepspeech2 import DeepSpeech2Family
from seqmill.files.atomic import write_json, write_text
from seqmill.files.hub import ORIGIN_FILE, origin_of
from seqmill.results.mlflow.links import runs_by_corpus
from seqmill.results.mlflow.sync import sync
from seqmill.training.metrics import read_metrics
from tests.project import wait_until
from tests.released.test_released import ARCHIVES, unpacked
from tests.results.conftest import COMMIT, HOSTILE, keep_picture
from tests.tracking import client_of, curve, free_port, runs_of, serving


def metric_row(page, name):
    """The page draws only those rows of its metrics that are scrolled into view."""
    names, values = page.locator(".ReactVirtualized__Grid").all()
    values.scroll_into_view_if_needed()
    label = names.get_by_text(name, exact=True)

    def scroll():
        values.evaluate("grid => grid.scrollBy(0, 90)")
        return label.count()

    wait_until(scroll, f"{name} is shown", seconds=60, pause=0.1)
    top = label.evaluate("label => label.closest('[style*=top]').style.top")
    values.evaluate("(grid, top) => grid.scrollTo(0, parseInt(top))", top)
    cells = values.locator(f"[style*=' top: {top}']")
    expect(cells).to_have_count(4)
    return list(map(float, cells.all_inner_texts()))


@pytest.mark.slow
def test_from_the_printed_address_to_a_comparison_and_a_previewed_output(compared, page):
    def shown(text):
        return page.get_by_text(text, exact=True).first

    def bleu(name):
        return compared.scores(name)["test"]["bleu"]["value"]

    def outputs(name):
        return compared.read(f"results/experiments/{name}/test.hyp").splitlines()

    page.set_viewport_size({"width": 1700, "height": 1100})
    page.set_default_timeout(120_000)
    page.route("**/assistant/**", lambda route: route.abort())  # It looks for other servers.
    with serving(compared, free_port()) as server:
        printed = ""
        while "Compare" not in printed:
            printed += server.stdout.readline()
        assert "warning" not in printed
        start, comparison = re.findall(r"http://\S+", printed)

        page.goto(start)
        shown("brief/train.seed=2").wait_for()
        expect(shown("dev/bleu")).to_be_visible()
        keep_picture(page, "mlflow-runs")

        # A click on an experiment leads to its runs, and not to an empty page about traces.
        page.get_by_role("link", name="Experiments", exact=True).first.click()
        page.get_by_role("link", name="transformer", exact=True).first.click()
        shown("twin").click()
        shown(COMMIT[:7]).wait_for()
        keep_picture(page, "mlflow-run")

        page.get_by_role("tab", name="Artifacts").click()
        shown("test.table.json").click()
        row = page.get_by_role("row").filter(has_text=HOSTILE[0]).first
        row.wait_for()
        expect(row.get_by_role("cell")).to_have_text(["1", *HOSTILE[:1] * 2, outputs("twin")[0]])
        keep_picture(page, "mlflow-table")

        page.get_by_role("link", name="Models", exact=True).first.click()
        page.wait_for_url("**/models*")
        shown("brief_train_seed=2").wait_for()
        keep_picture(page, "mlflow-models")

        page.goto(comparison)
        names = page.locator("tr", has=page.get_by_text("Run Name:")).locator("td")
        expect(names).to_have_count(4, timeout=120_000)
        names = names.all_inner_texts()
        epochs = page.locator("tr", has=page.get_by_text("train.epochs", exact=True))
        expect(epochs.locator("td")).to_have_text(["1" if "brief" in n else "12" for n in names])
        assert metric_row(page, "test/bleu") == pytest.approx(list(map(bleu, names)), rel=0.01)
        shown("test.hyp.txt").click()
        previews = page.locator(".mlflow-ShowArtifactPage")
        expect(previews).to_have_count(4, timeout=120_000)
        for name, text in zip(names, previews.all_inner_texts(), strict=True):
            assert text.split() == " ".join(outputs(name)).split()
        previews.first.scroll_into_view_if_needed()
        keep_picture(page, "mlflow-comparison")


def test_a_runs_model_loads_as_a_pyfunc_and_decodes_as_the_run_did(compared_original, monkeypatch):
    import mlflow.pyfunc
    import pandas

    from seqmill.results.mlflow.database import database_uri

    project = compared_original
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri(project.results))
    [run] = [run for run in runs_of(project) if run.info.run_name == "brief/train.seed=1"]
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    sources = (project.folder / "data/test.en").read_text(encoding="utf-8").splitlines()
    output = project.results / "experiments" / run.info.run_name / "test.hyp"
    expected = output.read_text(encoding="utf-8").splitlines()
    assert model.predict(sources) == model.predict(pandas.DataFrame({"text": sources})) == expected
    [logged] = client_of(project).get_run(run.info.run_id).outputs.model_outputs
    assert mlflow.pyfunc.load_model(f"models:/{logged.model_id}").predict(sources) == expected


@pytest.fixture
def speech(tmp_path):
    """A store of seqmill 0.1.0, whose training has the curve `dev/wer`."""
    return unpacked(next(path for path in ARCHIVES if "deepspeech2" in path.name), tmp_path)


def files_of(project, run):
    folder = Path(client_of(project).download_artifacts(run.info.run_id, ""))
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def ask_for_a_new_run(project):
    """As a change of `tracking.experiment` does."""
    for path in project.results.glob("tracking/*/run.json"):
        write_json(path, json.loads(path.read_bytes()) | {"experiment": "new"})


def sync_again(project):
    for path in project.results.glob("tracking/*/synced.json"):
        path.unlink()
    assert sync(project.results) == {}


@pytest.mark.parametrize("declares_scores", [True, False])
def test_a_new_run_keeps_the_old_keys_and_paths_and_its_scores_out_of_its_curves(
    speech, monkeypatch, declares_scores
):
    assert sync(speech.results) == {}
    [old] = runs_of(speech)
    old_files, old_curve = files_of(speech, old), curve(speech, old, "dev/wer")
    sync_again(speech)
    [same] = runs_of(speech)
    assert same.data.to_dictionary() == old.data.to_dictionary()
    assert (files_of(speech, same), curve(speech, same, "dev/wer")) == (old_files, old_curve)
    assert old.data.tags["seqmill.format"] == "1"

    if not declares_scores:
        monkeypatch.setattr(DeepSpeech2Family, "score_names", None)
    ask_for_a_new_run(speech)
    for _ in range(2):
        sync_again(speech)
    [new] = [run for run in runs_of(speech) if run.info.run_id != old.info.run_id]
    assert new.data.tags["seqmill.format"] == "2"
    assert new.data.metrics.items() > old.data.metrics.items()
    assert files_of(speech, new) > old_files | {"dev.hyp.txt", "dev.table.json"}
    points = read_metrics(speech.jobs("train")[0].out / "metrics.jsonl")
    by_epoch = [(point.step, point.value) for point in points if point.key == "dev/wer"]
    assert len(by_epoch) > 1 and curve(speech, new, "dev/wer_curve") == by_epoch
    assert curve(speech, new, "dev/wer") == [(0, speech.scores()["dev"]["wer"]["value"])]

    client = client_of(speech)
    [model] = client.search_logged_models([new.info.experiment_id])
    assert (model.name, model.status, model.source_run_id) == ("base", "READY", new.info.run_id)
    assert {each.key: each.value for each in model.metrics}["dev/wer"] == new.data.metrics[
        "dev/wer"
    ]
    table = json.loads(
        Path(client.download_artifacts(new.info.run_id, "dev.table.json")).read_bytes()
    )
    assert table["columns"] == ["id", "reference", "output"]
    outputs = speech.read("results/experiments/base/dev.hyp").splitlines()
    assert [row[-1] for row in table["data"]] == outputs


def test_the_hub_commit_of_a_pretrained_model_is_a_tag(speech):
    origin = origin_of(Path(f"lab--model@{COMMIT}"))
    write_json(speech.jobs("package")[0].out / "pretrained" / ORIGIN_FILE, origin)
    ask_for_a_new_run(speech)
    sync_again(speech)
    [tags] = [run.data.tags for run in runs_of(speech) if run.data.tags["seqmill.format"] == "2"]
    assert (tags["pretrained.hf"], tags["pretrained.commit"]) == ("lab/model", COMMIT)


def test_a_comparison_leaves_out_a_finished_run_that_has_no_outputs(speech):
    sync_again(speech)
    [path] = speech.results.glob("tracking/*/run.json")
    undecoded = {"experiment": "new", "name": "undecoded", "decoded": {}, "scored": {}}
    write_json(path, json.loads(path.read_bytes()) | undecoded)
    sync_again(speech)
    assert [run.info.status for run in runs_of(speech)] == ["FINISHED"] * 2
    [compared] = runs_by_corpus(speech.results).values()
    assert [run.name for run in compared] == ["base"]


def test_the_preview_of_a_text_file_has_one_extension(speech):
    write_text(speech.jobs("decode")[0].out / "samples.txt", "one\n")
    ask_for_a_new_run(speech)
    sync_again(speech)
    [new] = [run for run in runs_of(speech) if run.data.tags["seqmill.format"] == "2"]
    assert "dev.samples.txt" in files_of(speech, new)
