"""The MLflow UI in a real browser. SEQMILL_SCREENSHOTS keeps their pictures."""

import json

import pytest
from playwright.sync_api import expect

from tests.project import wait_until
from tests.tracking import free_port, runs_of, serving


def metric_row(page, name):
    """The page draws only those rows of its metrics that are scrolled into view."""
    names, values = page.locator(".ReactVirtualized__Grid").all()
    values.scroll_into_view_if_needed()
    label = names.get_by_text(name, exact=True)

    def scroll():
        values.evaluate("grid => grid.scrollBy(0, 90)")
        return label.count()

    wait_until(scroll, f"{name} is shown", seconds=60, pause=0.3)
    top = label.evaluate("label => label.closest('[style*=top]').style.top")
    values.evaluate("(grid, top) => grid.scrollTo(0, parseInt(top))", top)
    cells = values.locator(f"[style*=' top: {top}']")
    expect(cells).to_have_count(2)
    return list(map(float, cells.all_inner_texts()))


def test_mlflow_compares_two_runs(compared, page):
    port = free_port()
    with serving(compared, port):
        runs = {run.info.run_name: run for run in runs_of(compared)}
        pair = [runs["base"], runs["brief/train.seed=1"]]
        ids = json.dumps([run.info.run_id for run in pair])
        experiments = json.dumps([pair[0].info.experiment_id])
        page.route("**/assistant/**", lambda route: route.abort())  # It looks for other servers.
        page.goto(f"http://127.0.0.1:{port}/#/compare-runs?runs={ids}&experiments={experiments}")
        epochs = page.locator("tr", has=page.get_by_text("train.epochs", exact=True))
        expect(epochs.locator("td")).to_have_text(["12", "1"], timeout=120_000)
        page.get_by_text("Show diff only").first.click()
        shown = metric_row(page, "test/bleu")
    scores = [compared.scores(run.info.run_name)["test"]["bleu"]["value"] for run in pair]
    assert shown == pytest.approx(scores, rel=0.01)


def test_a_runs_model_loads_as_a_pyfunc_and_decodes_as_the_run_did(compared_original, monkeypatch):
    import mlflow.pyfunc
    import pandas

    from seqmill.reporting.database import database_uri

    project = compared_original
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri(project.results))
    [run] = [run for run in runs_of(project) if run.info.run_name == "brief/train.seed=1"]
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    sources = (project.folder / "data/test.en").read_text(encoding="utf-8").splitlines()
    output = project.results / "experiments" / run.info.run_name / "test.hyp"
    expected = output.read_text(encoding="utf-8").splitlines()
    assert model.predict(sources) == model.predict(pandas.DataFrame({"text": sources})) == expected
