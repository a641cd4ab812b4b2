"""Whole experiments on generated opinions."""

import copy
import json
import shutil
from collections import Counter
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

import seqmill
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.labelled.treebank import Treebank
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.files.lines import read_lines
from seqmill.scoring.classification import score_trees
from tests.project import CHECKOUT, run_in_process
from tests.tiny import tiny_config
from tests.tree_lstm.tiny import opinions, write_trees

METRICS = ["root_accuracy", "root_binary_accuracy", "all_accuracy", "all_binary_accuracy"]
TEST = opinions(80, seed=3)
ROWS = ["text,label", "superb,2", "not superb,0", "awful,0", ",1", "good,", "good,7"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    config = tiny_config(folder, "tree-lstm")
    config["corpora"]["tiny"]["splits"] |= {
        "test": write_trees(folder, "test.txt", TEST),
        "rows": {"format": "labelled-sentences", **write_trees(folder, "rows.csv", ROWS)},
    }
    out, plan = run_in_process(folder, config)
    base = plan.pipelines["base"]
    return SimpleNamespace(
        folder=folder,
        config=config,
        base=base,
        out=out,
        scores=lambda split: read_json(out(base.scored[split]) / "scores.json"),
        lines=lambda split, name: list(read_lines(out(base.decoded[split]) / name)),
    )


def test_it_learns_negation_and_beats_the_majority_class(finished):
    scores = finished.scores("test")
    for metric in METRICS:
        assert scores[metric]["value"] > 90 > scores[metric]["baselines"]["the majority class"]


def test_the_scores_on_dev_are_those_by_which_training_chose(finished):
    training = read_json(finished.out(finished.base.weights) / "training.json")
    (kept,) = training["kept_epochs"]
    for metric in METRICS:
        chosen = training["epochs"][kept - 1]["dev"][metric]
        assert finished.scores("dev")[metric]["value"] == pytest.approx(chosen)


def test_odd_rows_are_all_decoded_and_unseen_words_keep_their_meaning(finished):
    output = finished.lines("rows", "hyp")
    assert (output[:3], len(output)) == (["2", "0", "0"], 6)
    score = finished.scores("rows")["root_accuracy"]
    assert (score["total"], score["unlabelled"]) == (5, 1)
    assert score["correct"] == 3 + (output[3] == "1")


def test_a_copied_model_folder_predicts_from_trees_and_sentences(finished, tmp_path):
    model = seqmill.load(shutil.copytree(finished.out(finished.base.model), tmp_path / "model"))
    assert model.predict(TEST) == model.predict(TEST, batch_tokens=1)
    assert model.predict(TEST) == finished.lines("test", "hyp")
    assert model.predict(["Superb", "not superb", "(_ (_ not) (_ awful))"]) == [*"202"]


def test_the_trees_that_decoding_writes_are_those_it_read(finished):
    written = Treebank(file=finished.out(finished.base.decoded["test"]) / "trees").read(Counter())
    details = map(json.loads, finished.lines("test", "jsonl"))
    for tree, given, detail in zip(written, map(Tree.from_input, TEST), details, strict=True):
        assert (tree.words, tree.sizes, tree.labels) == (given.words, given.sizes, detail["labels"])
        assert max(detail["probabilities"], key=detail["probabilities"].get) == tree.labels[-1]


def test_a_new_test_set_retrains_nothing_and_new_vectors_do(finished):
    def jobs(config):
        with chdir(finished.folder):
            pipeline = Plan(config, Path("results")).pipelines["base"]
        return [pipeline.job("vectors").hash, pipeline.weights.hash, pipeline.model.hash]

    config = copy.deepcopy(finished.config)
    config["corpora"]["tiny"]["splits"]["test"] = write_trees(finished.folder, "new", ["(2 new)"])
    assert jobs(config) == jobs(finished.config)
    config["experiments"]["base"]["vectors"] = write_trees(finished.folder, "v", ["a 1 2"])["file"]
    assert not set(jobs(config)) & set(jobs(finished.config))


def test_scores_counted_by_hand(build, tmp_path):
    train = ["(3 (2 a) (2 b))", "(3 (2 a) (0 b))", "(0 (1 a) (4 b))", "(0 (2 a) (1 b))", "(3 a)"]
    trees = ["(4 (2 a) (3 b))", "(2 (_ a) (0 b))", "(3 a)", "(0 a)"]
    outputs = [("233", [1, 1, 1]), ("102", [-1, 1, 1]), ("3", [1]), ("1", [1])]
    lines = [json.dumps({"labels": [*labels], "polarities": sides}) for labels, sides in outputs]
    (tmp_path / "jsonl").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "trees").touch()  # As from a model that labels every node.
    assets = build(train)[0].assets
    scores = score_trees(map(Tree.from_input, trees), tmp_path, None, assets, tmp_path)

    counts = [(scores[metric]["correct"], scores[metric]["total"]) for metric in METRICS]
    assert counts == [(2, 4), (2, 3), (5, 7), (3, 5)]
    baselines = [scores[metric]["baselines"]["the majority class"] for metric in METRICS]
    assert baselines == pytest.approx([100 / 4, 200 / 3, 200 / 7, 200 / 5])
    assert all(score["low"] < score["value"] < score["high"] for score in scores.values())
    matrix = list(read_lines(tmp_path / "confusions.tsv"))
    assert matrix[0].split() == ["nodes", "reference", *"01234"]
    assert [matrix[row].split() for row in (1, 6)] == [["root", *"001000"], ["all", *"011000"]]


def test_another_toolkit_is_scored_by_its_root_labels(build, tmp_path):
    (tmp_path / "hyp").write_text("4.0\n1\n\n", encoding="utf-8")
    trees = map(Tree.from_input, ["(4 (2 a) (3 b))", "(0 a)", "(2 a)"])
    scores = score_trees(trees, tmp_path, None, build()[0].assets, tmp_path)
    assert {name: (each["correct"], each["total"]) for name, each in scores.items()} == {
        "root_accuracy": (1, 3)
    }


def test_a_label_that_is_no_class_is_never_right(build, tmp_path):
    negative = json.dumps({"labels": ["0"], "polarities": [-1]})
    (tmp_path / "jsonl").write_text(f"{negative}\n" * 2, encoding="utf-8")
    assets = build(["(0 a)", "(1 b)"])[0].assets
    scores = score_trees(
        map(Tree.from_input, ["(0 a)", "(-1 b)"]), tmp_path, None, assets, tmp_path
    )
    assert scores["root_binary_accuracy"]["value"] == scores["root_accuracy"]["value"] == 50
    with pytest.raises(UserError, match=r"it has `-1`.*`label_column: null`"):
        score_trees(map(Tree.from_input, ["(-1 a)"] * 2), tmp_path, None, assets, tmp_path)


def named_sentences(folder, **experiment):
    rows = [{"text": f"{word} {n}", "label": word} for n in range(60) for word in ("up", "down")]
    corpus = {"format": "labelled-sentences", "split": {"dev": 0.2}}
    corpus |= write_trees(folder, "rows.jsonl", map(json.dumps, rows))
    experiment = {"model": {"width": 8, "embedding": 8}, "train": {"max_seqs": 10}, **experiment}
    experiments = {"base": {"family": "tree-lstm", "corpus": "rows", **experiment}}
    return {"corpora": {"rows": corpus}, "experiments": experiments}


@pytest.mark.parametrize("classes", [None, ["down", "up"]])
def test_named_labels_are_learned_without_vectors_or_trees(tmp_path, classes):
    out, plan = run_in_process(tmp_path, named_sentences(tmp_path, classes=classes))
    scores = read_json(out(plan.pipelines["base"].scored["dev"]) / "scores.json")
    assert scores["root_accuracy"]["value"] == 100
    assert ("root_binary_accuracy" in scores) == bool(classes)


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"train": {"select_by": "root_binary_accuracy"}}, "needs classes with an order"),
        ({"words": {"min_count": None}}, "no word known without `vectors`"),
        ({"classes": ["up", "up"]}, "classes: a class stands twice"),
    ],
)
def test_settings_that_cannot_work_are_named(tmp_path, experiment, message):
    with pytest.raises(UserError, match=message):
        run_in_process(tmp_path, named_sentences(tmp_path, **experiment))


def test_the_recipe_trains_three_seeds_from_one_table_of_vectors(tmp_path):
    planned = Plan.read([CHECKOUT / "config/recipes/sst.yaml"], tmp_path).pipelines
    pipelines = [pipeline for name, pipeline in planned.items() if "tree-lstm" in name]
    assert len({pipeline.weights.hash for pipeline in pipelines}) == 3
    assert len({pipeline.job("vectors").hash for pipeline in pipelines}) == 1
