"""The report and the MLflow UI in a real browser. SEQMILL_SCREENSHOTS keeps their pictures."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.project import wait_until
from tests.reporting.conftest import HOSTILE
from tests.tracking import free_port, runs_of, serving

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture
def page(request, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 1280, "height": 1500})
        yield page
        folder = Path(os.environ.get("SEQMILL_SCREENSHOTS", tmp_path))
        page.screenshot(path=folder / f"{request.node.name}.png")
        browser.close()


def test_the_report_reads_alone_and_keeps_text_as_text(compared_original, page, tmp_path):
    alone = Path(shutil.copy(compared_original.results / "report.html", tmp_path))
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(alone.as_uri())

    bleu = compared_original.scores()["test"]["bleu"]["value"]
    expect(page.locator(".comparison tr", has_text="baseline")).to_contain_text(f"{bleu:.1f}")
    expect(page.locator(".comparison tr", has_text="brief")).to_contain_text("<script>alert(1)")
    for sentence in HOSTILE:
        expect(page.locator(".outputs").get_by_text(sentence, exact=True).first).to_be_visible()
    expect(page.locator("tr", has_text="tiny, train")).to_contain_text("300")
    assert page.locator("script").count() == 0 and page.title() == "seqmill report"
    assert page.locator("img").evaluate("picture => picture.naturalWidth") > 0
    assert [url for url in requested if not url.startswith("data:")] == [alone.as_uri()]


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


def test_the_report_follows_the_config_and_is_not_redrawn_for_nothing(compared):
    report = compared.results / "report.html"
    compared.config["tracking"] = {"enabled": False}
    before = report.stat().st_mtime_ns
    compared.run()
    assert report.stat().st_mtime_ns == before
    compared.config["experiments"]["twin"]["decode"]["beam"] = 4
    compared.run("base")
    assert "Not finished, and left out: twin" in report.read_text(encoding="utf-8")
