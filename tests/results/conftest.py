import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.locks import locked
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

HOSTILE = ["<script>document.title = 'run'</script> one", "=1+1 two"]
COMMIT = "c0ffee1" + 33 * "0"
REVISION = "=cmd|<script>alert(1)</script>\t[red]50% a_b"
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="session")
def compared_original(shared_folder):
    """A finished, tracked project with a baseline, a worse system over two seeds, and a twin."""
    folder = shared_folder / "compared"
    with locked(shared_folder / "compared.lock"):
        if not folder.exists():
            project = Project.create(folder)
            pairs = [(text, text) for text in HOSTILE] + number_pairs(22, seed=3)
            project.config["corpora"]["tiny"]["splits"]["test"] = write_pairs(folder, "test", pairs)
            project.base["train"]["epochs"] = 12
            project.config["experiments"] |= {
                "brief": {
                    "extends": "base",
                    "revision": REVISION,
                    "train": {"epochs": 1, "dropout_schedule": "0,0.3,0"},
                    "sweep": {"train.seed": [1, 2]},
                },
                "twin": {"extends": "base", "decode": {"batch_tokens": 500}},
            }
            project.config["tracking"] = {}
            with mock.patch("seqmill.snakemake.invocation.git_commit", return_value=COMMIT):
                project.run()
    return Project(folder, json.loads((folder / "config" / "config.yaml").read_bytes()))


@pytest.fixture
def compared(compared_original, tmp_path):
    return compared_original.copy_to(tmp_path / "project")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[ONLY_LOOPBACK])


@pytest.fixture
def page(request, browser):
    """A page in a real browser. If SEQMILL_SCREENSHOTS names a folder, its last picture is kept."""
    with browser.new_page(viewport={"width": 1280, "height": 1500}) as page:
        yield page
        keep_picture(page, request.node.name)


def keep_picture(page, name, **options):
    if folder := os.environ.get("SEQMILL_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), **options)


@pytest.fixture(scope="module")
def planned_once():
    """For a module whose commands only read a project: each config is planned a single time."""
    plans = {}

    def plan(config, results, **options):
        key = Path.cwd(), json.dumps(config)
        if key not in plans:
            plans[key] = Plan(config, results, **options)
        return plans[key]

    with mock.patch("seqmill.api.Plan", plan):
        yield


@pytest.fixture(scope="module")
def few_resamples():
    with mock.patch("seqmill.scoring.bootstrap.RESAMPLES", 50):
        yield
