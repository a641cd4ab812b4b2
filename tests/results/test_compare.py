import csv
import gzip
import json
import statistics

import pytest
from markdown_it import MarkdownIt

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.files.tsv import tsv
from seqmill.results.compare.ranking import compare_systems
from seqmill.results.compare.systems import gather_systems
from tests.project import run_in_process
from tests.results.pretend import rows_of
from tests.tiny import number_pairs, write_pairs


def test_seeds_are_one_system_with_its_differing_settings_and_a_verdict(compared):
    rows = rows_of(compared, "--test=items")
    seeds = [compared.scores(f"brief/train.seed={n}")["test"]["bleu"]["value"] for n in (1, 2)]
    brief = rows["brief"]
    assert brief["scores"]["bleu"]["value"] == pytest.approx(statistics.mean(seeds))
    assert brief["scores"]["bleu"]["spread"] == pytest.approx(statistics.stdev(seeds))
    assert brief["settings"].keys() == {"revision", "train.epochs", "train.dropout_schedule"}
    assert rows["twin"]["settings"] == {"decode.batch_tokens": "500"}
    assert [rows[name]["verdict"] for name in ("base", "brief", "twin")] == [
        *("baseline", "worse", "not significant")
    ]
    assert brief["corrected_p_value"] == pytest.approx(2 * brief["p_value"])
    stored = compared.scores()["test"]["bleu"]
    assert rows["base"]["scores"]["bleu"]["low"] == pytest.approx(stored["low"])

    by_errors = rows_of(compared, "brief", "base", "--metric=ter")
    assert by_errors["base"]["difference"] < 0 and next(iter(by_errors)) == "base"
    assert rows_of(compared, "--baseline=brief", "--test=items")["base"]["verdict"] == "better"
    assert [rows_of(compared)[name]["verdict"] for name in ("brief", "twin")] == [
        *("needs seeds", "not significant")
    ]


def test_the_ranking_follows_dev_even_against_test(compared, monkeypatch):
    monkeypatch.chdir(compared.folder)
    pipelines = Plan(compared.config, compared.results).of_targets(["base", "brief"])
    base, brief = gather_systems(pipelines, Freshness(compared.results))
    brief.scored["dev"].runs["bleu"].values[:] = 100
    first, second = compare_systems([base, brief], "test", base).rows
    assert (first.name, second.name) == ("brief", "base")
    assert first.scores["bleu"].value < second.scores["bleu"].value


def test_an_outside_output_joins_in_any_ordinary_form(compared):
    text = (compared.results / "experiments/base/test.hyp").read_text(encoding="utf-8")
    windows = ("\ufeff" + text.replace("\n", "\r\n") + "\r\n").encode()
    (compared.folder / "theirs.gz").write_bytes(gzip.compress(windows))
    rows = rows_of(
        compared, "base", "--outside=theirs.gz", "--outside=data/test.de", "--test=items"
    )
    assert rows["theirs.gz"]["scores"] == rows["base"]["scores"]
    assert (rows["theirs.gz"]["p_value"], rows["data/test.de"]["verdict"]) == (1, "better")
    with pytest.raises(UserError, match="has 12 lines, but the split `test` has 24"):
        compared.command("compare", "--outside=data/dev.de")


def test_different_test_sets_are_never_paired(compared):
    corpus = compared.config["corpora"]["tiny"]
    other = write_pairs(compared.folder, "other", number_pairs(24, seed=9))
    compared.config["corpora"]["other"] = {**corpus, "splits": {**corpus["splits"], "test": other}}
    compared.config["experiments"]["elsewhere"] = {"extends": "base", "corpus": "other"}
    assert "elsewhere" not in compared.command("compare")
    run_in_process(compared.folder, compared.config)
    with pytest.raises(UserError, match=r"different test sets.*base; elsewhere"):
        compared.command("compare", "base", "elsewhere")
    assert len(json.loads(compared.command("compare", "--format=json"))["comparisons"]) == 2
    assert rows_of(compared, "base", "elsewhere", "--split=dev")["elsewhere"]["difference"] == 0


def test_text_stays_text_in_every_form(compared):
    name = "=SUM(1)_*x*"
    (compared.folder / name).write_bytes((compared.folder / "data/test.de").read_bytes())

    def shown(form):
        return compared.command("compare", f"--format={form}", f"--outside={name}")

    assert "<script>alert(1)</script> [red]50% a_b" in shown("terminal")
    page = MarkdownIt().enable("table").render(shown("markdown"))
    assert "=cmd|&lt;script&gt;alert(1)&lt;/script&gt; [red]50% a_b" in page and name in page
    assert r"=SUM(1)\_*x* & " in shown("latex")
    table = list(csv.reader(shown("tsv").splitlines(), delimiter="\t"))
    assert len({len(row) for row in table}) == 1 and table[-1][2] == "'" + name
    assert tsv([[-1.5, "-x", "@a", '"quoted" b']]) == "-1.5\t'-x\t'@a\t" + '"""quoted"" b"\n'


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("bsae", "Did you mean `base`"),
        ("--metric=blue", "Did you mean `bleu`"),
        ("--split=tset", "Did you mean `test`"),
        ("--baseline=twim", "Did you mean `twin`"),
    ],
)
def test_wrong_names_are_errors(compared_original, argument, message):
    with pytest.raises(UserError, match=message):
        compared_original.command("compare", argument)
