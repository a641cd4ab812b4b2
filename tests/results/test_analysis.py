"""Tables for papers, scores by bucket, and `seqmill diff`."""

import csv
import json
import pickle
import re
import shutil
import subprocess

import jiwer
import numpy as np
import pytest
import sacrebleu
from markdown_it import MarkdownIt
from rich.cells import cell_len

from seqmill.errors import UserError
from seqmill.extend import with_interval
from seqmill.results.compare.differences import mark_differences
from seqmill.results.compare.grouping import read_tags
from seqmill.scoring.accuracy import Accuracy
from seqmill.scoring.error_rates import Errors, summarize
from tests.results.systems import LABEL, MARKUP, speech_project, translation_project, write_lines

pytestmark = pytest.mark.usefixtures("planned_once", "few_resamples")

SEVERAL = ("--split=test,news", "--metric=BLEU,chrf", "--metric=ter")
OWN_METRIC = """
def exact(outputs, items):
    return [float(output == item.target) for output, item in zip(outputs, items)]
"""


@pytest.fixture(scope="module")
def paper(tmp_path_factory, few_resamples):
    shares = {"base": 0.3, "good": 0.05, "bad": 0.7}
    project = translation_project(
        tmp_path_factory.mktemp("paper"), shares, {"test": 60, "news": 30}
    )
    project.config["experiments"]["good"]["label"] = LABEL
    project.write("mine.py", OWN_METRIC)
    for name in ("base", "good"):
        project.config["experiments"][name]["score"] = {"metrics": ["mine:exact"]}
    del project.config["experiments"]["bad"]["outputs"]["news"]
    project.run()
    return project


@pytest.fixture(scope="module")
def speech(tmp_path_factory, few_resamples):
    project = speech_project(tmp_path_factory.mktemp("speech"))
    project.run()
    return project


def lines(project, name):
    return project.read(name).splitlines()


def comparisons(project, *arguments):
    return json.loads(project.command("compare", "--format=json", *arguments))["comparisons"]


def test_several_splits_and_metrics_make_one_table(paper):
    page = (
        MarkdownIt().enable("table").render(paper.command("compare", *SEVERAL, "--format=markdown"))
    )
    header, base, good, bad = (
        re.findall(r"<t[dh](?: [^>]*)?>(.*)</t[dh]>", row) for row in page.split("<tr>")[1:]
    )
    metrics = ("BLEU ↑", "chrF ↑", "TER ↓")
    assert header == ["System", *(f"{s} {m}" for s in ("test", "news") for m in metrics)]

    def scores(name, split):
        return [f"{paper.scores(name)[split][m]['value']:.1f}" for m in ("bleu", "chrf", "ter")]

    assert base == ["base", *scores("base", "test"), *scores("base", "news")]
    best = scores("good", "test") + scores("good", "news")
    assert good[1:] == [f"<strong>{score}</strong>†" for score in best]
    assert good[0] == LABEL.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert bad == ["bad", *(score + "‡" for score in scores("bad", "test")), "–", "–", "–"]
    assert f"chrF: {paper.scores()['test']['chrf']['signature']}" in page


def test_json_and_tsv_keep_their_released_fields(paper):
    found = comparisons(paper, "--split=test", "--split=news", "--metric=bleu,ter")
    assert [(each["split"], each["metric"]) for each in found] == [
        (split, metric) for split in ("test", "news") for metric in ("bleu", "ter")
    ]
    assert found[1] == comparisons(paper, "--metric=ter")[0]
    assert list(found[0]) == ["corpus", "split", "metric", "baseline", "is_ranked", "rows"]
    text = paper.command("compare", "--metric=bleu,ter", "--format=tsv")
    assert text.startswith(
        "corpus\tsplit\tsystem\tseeds\tmetric\tvalue\tlow\thigh\tspread\tdev\tdifference\t"
        "p_value\tcorrected_p_value\tverdict\tsettings\n"
    )
    rows = list(csv.DictReader(text.splitlines(), delimiter="\t"))
    assert [(row["metric"], row["verdict"]) for row in rows if row["system"] == "bad"] == [
        *(("bleu", "worse"), ("chrf", ""), ("ter", "worse"))
    ]


def test_latex_escapes_text_and_marks_the_best(paper):
    latex = paper.command("compare", *SEVERAL, "--format=latex")
    assert (
        r"{}[b]\textless{}/script\textgreater{}\textless{}i\textgreater{}R\&D\textless{}/i"
        r"\textgreater{} 5\%\textbar{}\$\_\#\{x\}\textasciitilde{}\textasciicircum{}"
        r"\textbackslash{}-{}- & \textbf{"
    ) in latex
    assert r"\cmidrule(lr){2-4} \cmidrule(lr){5-7}" in latex and latex.isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_latex_compiles(paper, tmp_path):
    tables = [
        paper.command("compare", *ask, "--format=latex") for ask in (SEVERAL, ["--by=length"])
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout


def test_the_terminal_gets_100_columns_however_many_systems_there_are(paper):
    names = [f"a-rather-long-name-of-a-file-with-the-outputs-of-system-{n}" for n in (1, 2, 3)]
    for name in names:
        shutil.copy(paper.folder / "out/base.test", paper.folder / name)
    outside = [f"--outside={name}" for name in names]
    by_length = paper.command("compare", "--by=length:8", *outside)
    detailed = paper.command("compare", outside[0])
    assert max(map(cell_len, (by_length + detailed).splitlines())) <= 100
    assert len(re.findall(r"\d \[\d|[†‡ ] \[\d", by_length)) == 2 * 6
    assert LABEL in paper.command("compare", *SEVERAL)


def test_an_outside_system_has_a_file_for_each_split(paper):
    found = comparisons(paper, "base", "--split=test,news", "--outside=out/base.{split}")
    assert [each["rows"][1]["difference"] for each in found] == [0, 0]
    with pytest.raises(UserError, match="each split needs its own"):
        paper.command("compare", "--split=test,news", "--outside=out/base.test")
    with pytest.raises(UserError, match="`bad` has no scores for `news`"):
        paper.command("compare", "bad", "base", "--split=test,news")


def test_scores_by_bucket_equal_sacrebleus_on_those_subsets(paper):
    references = lines(paper, "data/test.de")
    lengths = [len(line.split()) for line in references]
    tags = [("news", "", "chat log")[index % 7 % 3] for index in range(len(references))]
    names = {
        "length:5,10": ["<5" if n < 5 else "5–9" if n < 10 else "10+" for n in lengths],
        write_lines(paper, "tags.txt", tags): [tag or "(none)" for tag in tags],
    }
    theirs = {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF(), "ter": sacrebleu.TER()}
    for by, bucket_of_item in names.items():
        found = comparisons(paper, "base", "bad", "--metric=bleu,chrf,ter", f"--by={by}")
        assert [len(comparison["buckets"]) for comparison in found] == [3, 3, 3]
        for comparison, bucket in ((each, b) for each in found for b in each["buckets"]):
            chosen = np.array(bucket_of_item) == bucket["name"]
            assert bucket["items"] == chosen.sum()
            for row in bucket["rows"]:
                outputs = np.array(lines(paper, f"out/{row['name']}.test"))[chosen].tolist()
                expected = theirs[comparison["metric"]].corpus_score(
                    outputs, [np.array(references)[chosen].tolist()]
                )
                score = row["scores"][comparison["metric"]]
                assert score["value"] == pytest.approx(expected.score, abs=1e-9)
                assert score["low"] < score["value"] < score["high"]


def test_a_few_items_cannot_make_a_bucket_significant(speech):
    references = lines(speech, "out/perfect")
    tags = ["two"] * 2 + ["ten"] * 10 + ["(none)", ""] * 9
    outputs = [""] * 12 + references[12:]  # A WER of 100 in every resample of those buckets.
    outside, by = write_lines(speech, "silent", outputs), write_lines(speech, "few.txt", tags)
    [comparison] = comparisons(speech, "perfect", f"--outside={outside}", f"--by={by}")
    assert [
        (bucket["name"], bucket["items"], *map(bucket["rows"][1].get, ("p_value", "verdict")))
        for bucket in comparison["buckets"]
    ] == [
        ("ten", 10, 2 / 2**10, "worse"),
        ("two", 2, 2 / 2**2, "not significant"),
        ("(none)", 18, 1, "not significant"),
    ]


def test_an_outside_system_is_named_by_its_plain_path_as_in_the_first_release(paper):
    [found] = comparisons(paper, "base", "--outside=./out//bad.test", "--baseline=out/bad.test")
    assert found["baseline"] == "out/bad.test"


def test_a_metric_of_ones_own_works_by_bucket_and_by_item(paper):
    sides = [lines(paper, name) for name in ("data/test.de", "out/base.test", "out/good.test")]
    items = list(zip(*sides, strict=True))
    [comparison] = comparisons(paper, "--metric=exact", "--by=length:5")
    assert "left out: bad" in paper.notices
    short = [reference == base for reference, base, _ in items if len(reference.split()) < 5]
    score = comparison["buckets"][0]["rows"][0]["scores"]["exact"]
    assert score["value"] == pytest.approx(np.mean(short))
    wins = sum(reference == base != good for reference, base, good in items)
    assert f"base is ahead on {wins} " in paper.command("diff", "base", "good", "--metric=exact")


def test_speech_by_speaker_equals_jiwer(speech):
    [comparison] = comparisons(speech, "--by=speaker")
    items = list(map(json.loads, lines(speech, "data/test.jsonl")))
    outputs = lines(speech, "out/noisy")
    assert [bucket["name"] for bucket in comparison["buckets"]] == ["s2", "s10"]
    for bucket in comparison["buckets"]:
        own = [index for index, item in enumerate(items) if item["speaker"] == bucket["name"]]
        expected = jiwer.wer([items[i]["text"] for i in own], [outputs[i] for i in own])
        perfect, noisy = (row["scores"]["wer"] for row in bucket["rows"])
        assert noisy["value"] == pytest.approx(100 * expected)
        assert perfect["value"] == perfect["low"] == 0 < perfect["high"]
    table = speech.command("compare", "--by=duration", "--format=tsv").splitlines()
    rows = list(csv.DictReader(table, delimiter="\t"))
    assert sum(int(row["items"]) for row in rows if row["system"] == "noisy") == len(items)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("\ufeffread\r\n\r\nfree talk \r\n\r\n", [None] * 3),
        ("c\tfree talk\nother x\na read\nb\n", "abc"),
        ('id;tag\n"a";"read"\n"b";\n"c";"free talk";;\n', "abc"),
    ],
)
def test_tags_come_in_order_or_by_id(tmp_path, text, ids):
    (tmp_path / "tags").write_bytes(text.encode())
    assert read_tags(tmp_path / "tags", ids, "test") == ["read", "", "free talk"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\ny\n", "has 2 lines, but the split `test` has 3 items"),
        ("a x\nb y\nd y\n", "lacks 1 of the split `test`, such as `c`"),
        ("a,x,checked\nb,y,\nc,y,\n", "line 1 has 3 columns"),
        ("x\ta\ny\tb\ny\tc\n", "line 1 has several columns, and does not start with an item's id"),
        ("a x\nb y\nc y\na z\n", "line 4: `a` already has the tag `x`"),
    ],
)
def test_tags_that_do_not_fit_are_refused(tmp_path, text, message):
    (tmp_path / "tags").write_bytes(text.encode())
    with pytest.raises(UserError, match=message):
        read_tags(tmp_path / "tags", "abc", "test")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "--by=speaker"], "no file, and no field"),
        (["compare", "--by=length:short"], "no list of numbers"),
        (["diff", "base", "good", "--split=test", "--split=news"], "only one `--split`"),
        (["diff", "base", "good", "--metric=bleu,ter"], "only one `--metric`"),
        (["diff", "base", "god"], "Did you mean `good`"),
        (["diff", "base", "good", "--metric=chrff"], "Did you mean `chrf`"),
        (["diff", "base", "bad", "--split=news"], "`bad` has no scores for `news`"),
        (["diff", "out/base.test", "out/bad.test"], "must be an experiment"),
    ],
)
def test_wrong_requests_are_errors(paper, arguments, message):
    with pytest.raises(UserError, match=message):
        paper.command(*arguments)


@pytest.mark.parametrize("other", ["good", "out/good.test"])
@pytest.mark.parametrize(
    ("options", "score"),
    [([], sacrebleu.sentence_chrf), (["--metric=bleu"], sacrebleu.sentence_bleu)],
)
def test_diff_lists_the_largest_differences_in_each_direction(paper, other, options, score):
    sides = (lines(paper, name) for name in ("data/test.de", "out/base.test", "out/good.test"))
    leads = [
        score(base, [reference]).score - score(good, [reference]).score
        for reference, base, good in zip(*sides, strict=True)
    ]
    printed = paper.command("diff", "base", other, "--top=2", *options)
    order = np.argsort(leads, kind="stable")
    listed = [leads[int(n) - 1] for n in re.findall(r"^item (\d+) ", printed, re.MULTILINE)]
    assert listed == pytest.approx([leads[index] for index in (*order[:-3:-1], *order[:2])])
    wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    assert f"base is ahead on {wins} and {other} on {losses}." in printed


def test_diff_keeps_text_as_text_and_shows_ids_for_speech(paper, speech):
    printed = paper.command("diff", "bad", "good", "--top=60")
    assert all(text in printed for text in MARKUP)
    assert max(map(cell_len, printed.splitlines())) <= 100
    printed = speech.command("diff", "perfect", "noisy")
    assert re.search(r"^utt\d+  word errors: perfect 0, noisy [1-9]$", printed, re.MULTILINE)
    assert re.search(r"perfect .*\[-.+-\].*\n  noisy .*\{\+.+\+\}", printed)


@pytest.mark.parametrize(
    ("first", "second", "marked"),
    [
        ("a red old car.", "a new car!", (["red old", "."], ["new", "!"])),
        ("GO TO BED", "go two bed", (["TO"], ["two"])),
        ("我喜欢猫", "我讨厌猫", (["喜欢"], ["讨厌"])),
        ("", "word", ([], ["word"])),
    ],
)
def test_the_differing_words_are_marked(first, second, marked):
    pieces = mark_differences(first, second)
    assert tuple(side[1::2] for side in pieces) == marked
    assert list(map("".join, pieces)) == [first, second]


def test_a_perfect_score_has_the_exact_binomial_bound():
    wer = summarize(Errors.of_words(["a b"] * 100, ["a b"] * 100).counts)
    assert (wer["low"], wer["high"]) == (0, pytest.approx(3.62, abs=0.005))  # Clopper-Pearson.
    accuracy = Accuracy("x")
    for decisions in [[("x", "x")], []] * 100:
        accuracy.add(decisions)
    score = accuracy.score()
    assert (score["low"], score["high"]) == (pytest.approx(96.38, abs=0.005), 100)
    by_item = score["resamples"].statistics.item_scores()
    np.testing.assert_array_equal(by_item[:4], [100, np.nan, 100, np.nan])


def test_a_users_scorer_that_divides_by_the_size_of_the_split_is_right_on_a_subset():
    hits = np.array([[1], [1], [0], [1]])
    score = with_interval(hits, lambda total: total[0] / len(hits))
    last_two = score["resamples"].statistics.subset(np.array([False, False, True, True]))
    assert last_two.with_interval()["value"] == 0.5
    assert pickle.loads(pickle.dumps(score)) == json.loads(json.dumps(score))
