"""No verdict rests on the luck of one training."""

import csv
import re
import shutil

import pytest

from tests.results.pretend import pretend_project, pretend_to_train, rows_of, trained

pytestmark = pytest.mark.usefixtures("planned_once")

SEEDS = [1, 2, 3]
EACH_SEED = [f"base/train.seed={seed}" for seed in SEEDS]
VERDICT = re.compile(r"\bbetter\b|\bworse\b|†|‡|dagger")


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    pretend_to_train(monkeypatch)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    experiments = {
        "base": trained(0.6, seeds=SEEDS),
        "good": trained(0.0, seeds=SEEDS),
        "single": trained(0.05),
        "other": trained(0.7),
        "wide": {"extends": "single", "decode": {"beam": 7}},
        "early": {"models": ["single@1"]},
        "together": {"models": EACH_SEED},
        "child": trained(0.0, seeds=SEEDS, init_from=EACH_SEED[0]),
        "sibling": trained(0.7, seeds=SEEDS, init_from=EACH_SEED[0]),
        "heirs": trained(0.0) | {"sweep": {"train.init_from": EACH_SEED}},
        "untrained": trained(0.9, epochs=0),
        "references": {"corpus": "clean", "outputs": {"test": "data/test.de"}},
        "passed-on": {
            "corpus": "clean",
            "outputs": {"test": {"experiment": "single", "output": "test.hyp"}},
        },
    }
    project = pretend_project(tmp_path_factory.mktemp("study"), experiments)
    with pytest.MonkeyPatch.context() as monkeypatch:
        pretend_to_train(monkeypatch)
        project.run()
        shutil.copytree(project.results / "experiments/single/model", project.folder / "paper")
        experiments["folder"] = {"models": ["paper"], "corpus": "clean"}
        project.run()
    return project


@pytest.mark.parametrize(
    ("baseline", "system", "verdict"),
    [
        ("base", "good", "better"),
        ("base", "single", "needs seeds"),
        ("single", "base", "needs seeds"),
        ("references", "other", "needs seeds"),
        ("references", "untrained", "worse"),
        ("untrained", "good", "better"),
        # The very same weights, and those of another epoch.
        ("single", "wide", "not significant"),
        ("single", "folder", "not significant"),
        ("single", "early", "needs seeds"),
        # A training stays one behind a model folder, or a file of outputs.
        ("untrained", "folder", "needs seeds"),
        ("untrained", "passed-on", "needs seeds"),
        # An ensemble is one draw, unless it is compared with its own members.
        ("base", "together", "better"),
        ("good", "together", "needs seeds"),
        # Seeds of a fine-tuning do not show the luck of the one model that they start from.
        ("good", "sibling", "needs seeds"),
        ("child", "sibling", "worse"),
        ("base", "child", "better"),
        ("base", "heirs", "better"),
        ("untrained", "heirs", "better"),
    ],
)
def test_a_verdict_needs_seeds_of_every_training_that_differs(study, baseline, system, verdict):
    row = rows_of(study, baseline, system)[system]
    assert row["verdict"] == verdict
    assert (row["p_value"] is None) == (verdict == "needs seeds")
    assert row["difference"] is not None


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex", "tsv", "json"])
@pytest.mark.parametrize("more", [[], ["--metric=bleu,chrf"], ["--by=length:4"]])
def test_one_seed_gets_no_verdict_in_any_form(study, form, more):
    command = ["compare", "single", "other", f"--format={form}", *more]
    printed = " ".join((study.command(*command) + study.notices).split())
    assert not VERDICT.search(printed)
    assert "No verdict for single and other" in printed and "seeds: 3" in printed
    assert VERDICT.search(study.command(*command, "--test=items"))


def test_untested_rows_keep_their_keys_and_cost_the_others_nothing(study):
    rows = rows_of(study, "base", "good", "single")
    assert rows["single"].keys() == rows["good"].keys()
    assert rows["good"]["corrected_p_value"] == rows["good"]["p_value"]
    table = study.command("compare", "base", "single", "--format=tsv").splitlines()
    [row] = (row for row in csv.DictReader(table, delimiter="\t") if row["difference"])
    assert (row["p_value"], row["verdict"]) == ("", "needs seeds")


def test_the_advice_fits_the_system(study):
    study.command("compare", "good", "sibling", "together", "--format=json")
    assert re.search(r"for sibling,.* sweep `train.init_from`", study.notices)
    assert re.search(r"for together,.* sweep `models`", study.notices)


def test_the_test_over_items_ignores_the_spread_of_seeds(study):
    with_seeds, without = (
        rows_of(study, "base", "good", *test)["good"]["p_value"] for test in ([], ["--test=items"])
    )
    assert without < with_seeds / 1000


def test_neither_diff_nor_the_report_nor_a_run_calls_one_seed_better(tmp_path):
    project = pretend_project(tmp_path, {"one": trained(0.05), "two": trained(0.7)})
    project.run()
    report = project.read("results/report.html").partition("<main>")[2].partition("</main>")[0]
    printed = project.command("diff", "one", "two") + project.notices
    for text in (project.output, report, printed):
        assert "seeds: 3" in text and not VERDICT.search(text)
    assert report.count(">needs seeds<") == 3
