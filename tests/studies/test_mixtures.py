"""Training on several corpora."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import seqmill
from seqmill.data.mixture import Mixture
from seqmill.engine.plan.plan import Plan
from seqmill.errors import Interrupted, UserError
from seqmill.files.atomic import read_json
from seqmill.training.batching import Batching
from seqmill.training.settings import TrainSettings
from seqmill.training.stopping import StopRequest
from tests.project import Project, run_in_process
from tests.tiny import TINY, number_pairs, tiny_config, write_pairs


def with_two_languages(project, sizes=(300, 300)):
    """The same kind of sources, into German and into capitals."""
    corpora = project.config["corpora"] = {}
    for name, size in zip(("german", "shouted"), sizes, strict=True):
        splits = {}
        for seed, (split, count) in enumerate((("train", size), ("dev", 12), ("test", 12))):
            pairs = number_pairs(count, seed + 10 * (name == "shouted"))
            pairs = [(s, t if name == "german" else s.upper()) for s, t in pairs]
            splits[split] = write_pairs(project.folder, f"{name}-{split}", pairs)
        corpora[name] = {"format": "parallel-text", "tag": f"<2{name}>", "splits": splits}
    project.base["corpus"] = list(corpora)
    return project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = with_two_languages(Project.create(tmp_path_factory.mktemp("mixed")))
    project.base["train"] |= {"select_by": "chrf", "epochs": 5}
    project.base["model"]["output"], project.base["decode"]["alignments"] = "hmm", True
    alone = {"extends": "base", "corpus": "german", "train": {"epochs": 1}}
    project.config["experiments"]["alone"] = alone
    project.run()
    return project


@pytest.fixture
def mixed(finished, tmp_path):
    return finished.copy_to(tmp_path)


@pytest.mark.parametrize(
    ("mix", "quotas"),
    [({}, [900, 100]), ({"temperature": 2}, [750, 250]), ({"weights": [0.2, 0.8]}, [200, 800])],
)
def test_a_pass_takes_each_members_share(mix, quotas):
    assert Mixture({}, **mix).quotas([900, 100]) == quotas


@pytest.mark.parametrize("order", ["bucketed", "file", "sorted"])
def test_a_member_repeats_no_example_before_it_has_shown_all(order):
    sizes, large, small = np.ones(100, int), np.arange(90), np.arange(90, 100)
    settings = TrainSettings(order=order, batch_tokens=7)
    batching = Batching(settings, np.arange(100), sizes, sizes, [(large, 60), (small, 40)])
    epochs = [np.concatenate(list(batching.epoch(number))) for number in (2, 0, 1)]
    assert [int((each < 90).sum()) for each in epochs] == [60] * 3
    assert Counter(np.concatenate(epochs).tolist()) == {n: 2 if n < 90 else 12 for n in range(100)}


def test_the_tag_chooses_the_language_and_is_one_subword_that_no_text_gives(finished):
    model = seqmill.load(finished.results / "experiments/base/model")
    german, shouted = model.predict(["<2german> one two three", "<2shouted> one two three"])
    assert german.islower() and shouted.isupper()
    words = model.model.words.source
    tagged = words.encode_tagged("<2german> six <2shouted>").tolist()
    assert tagged == [words.tags["<2german>"], *words.encode("six <2shouted>")]
    assert words.tags["<2shouted>"] not in tagged
    assert model.predict(["<2german>", ""]) == ["", ""]
    with pytest.raises(UserError, match="Start it with one of <2german>, <2shouted>"):
        model.predict(["one"])
    assert not seqmill.load(finished.results / "experiments/alone/model").model.words.source.tags


def test_a_tag_is_no_word_in_an_alignment(finished):
    sources = finished.read("data/german-test.en").splitlines()
    alignments = finished.read("results/experiments/base/german.test.align").splitlines()
    gaps = [
        len(source.split()) - int(pair.partition("-")[0])
        for source, line in zip(sources, alignments, strict=True)
        for pair in line.split()
    ]
    assert min(gaps) == 1


def test_each_corpus_is_scored_apart_and_the_epoch_is_chosen_on_their_mean(finished):
    splits = [f"{name}.{split}" for name in ("german", "shouted") for split in ("dev", "test")]
    assert sorted(finished.scores()) == splits
    training = finished.last.plan.pipelines["base"].weights
    summary = read_json(finished.results / "store" / training.address / "out/training.json")
    dev = summary["epochs"][summary["kept_epochs"][0] - 1]["dev"]
    assert dev["loss"] == pytest.approx((dev["german/loss"] + dev["shouted/loss"]) / 2)
    assert dev["german/loss"] != dev["shouted/loss"]


def test_overlap_counts_every_member(finished):
    trained = {
        s for n in ("german", "shouted") for s in finished.read(f"data/{n}-train.en").split("\n")
    }
    for name in ("german", "shouted"):
        sources = finished.read(f"data/{name}-test.en").splitlines()
        count = finished.scores()[f"{name}.test"]["overlap"]["count"]
        assert count == sum(source in trained for source in sources) > 0


def test_a_mixture_stands_beside_the_single_model_of_each_corpus(finished):
    def tables(*arguments):
        found = json.loads(finished.command("compare", "--format=json", *arguments))["comparisons"]
        return {each["corpus"]: sorted(row["name"] for row in each["rows"]) for each in found}

    assert tables() == {"german": ["alone", "base"], "shouted": ["base"]}
    assert tables("base", "alone") == {"german": ["alone", "base"]}
    assert tables("--split=shouted.dev") == {"shouted": ["base"]}
    assert "german, test" in finished.command("diff", "base", "alone")
    assert finished.read("results/report.html").count("<h2>") == 2


def test_new_weights_only_train_and_a_folder_takes_the_tag_of_another_corpus(mixed):
    mixed.base["train"] |= {"mix": {"weights": {"german": 1, "shouted": 3}}, "epochs": 1}
    folder = str((mixed.results / "experiments/base/model").resolve())
    mixed.config["experiments"]["again"] = {"models": [folder], "corpus": "shouted"}
    before = mixed.read("results/experiments/base/shouted.test.hyp")
    assert not {"bpe", "encode", "parse"} & set(mixed.run("base"))
    assert "german: 150 examples in each pass, of its 300" in mixed.read(
        "results/experiments/base/train.log"
    )
    mixed.run("again")
    assert mixed.read("results/experiments/again/test.hyp") == before


@pytest.mark.parametrize("family", [name for name in TINY if name != "conformer-translation"])
def test_every_family_mixes_and_resumes_exactly(family, tmp_path, monkeypatch):
    config = tiny_config(tmp_path, family)
    tiny, base = config["corpora"]["tiny"], config["experiments"]["base"]
    other = {"train": tiny["splits"]["dev"], "dev": tiny["splits"]["dev"]}
    config["corpora"]["other"] = tiny | {"splits": other}
    base["corpus"] = ["tiny", "other"]
    base["train"] |= {"mix": {"temperature": 3}, "epochs": 2, "max_updates": 6}
    base["train"]["partition_epoch"] = 1
    out, plan = run_in_process(tmp_path, config, ("train",))
    whole = load_file(out(plan.pipelines["base"].weights) / "model.safetensors")

    base["revision"] = "interrupted"
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(StopRequest, "is_made", lambda _: _has_begun(tmp_path))
        run_in_process(tmp_path, config, ("train",))
    out, plan = run_in_process(tmp_path, config, ("train",))
    resumed = load_file(out(plan.pipelines["base"].weights) / "model.safetensors")
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def _has_begun(folder):
    return any(folder.glob("results/store/train/*/work/metrics.jsonl"))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"corpus": ["german", "germn"]}, "there is no corpus `germn`"),
        ({"corpus": ["german", "german"]}, "`german` stands twice"),
        ({"corpus": ["german"] * 101}, "the limit is 100"),
        ({"train": {"mix": {"weights": {"german": 1}}}}, "lacks the corpus `shouted`"),
        ({"train": {"mix": {"weights": {"german": 1, "x": 1}}}}, "`x` is no member"),
        ({"train": {"mix": {"weights": {"german": 1}, "temperature": 2}}}, "only one of"),
        ({"family": "huggingface", "pretrained": {"hf": "a/b"}}, "has a `tag`, but"),
    ],
)
def test_a_wrong_mixture_is_refused(finished, changes, fault):
    base = {"family": "transformer", "corpus": ["german", "shouted"]} | changes
    with finished.entered(), pytest.raises(UserError, match=fault):
        Plan(finished.config | {"experiments": {"base": base}}, finished.results)


@pytest.mark.parametrize("is_copy", [False, True])
def test_no_member_trains_on_the_test_set_of_another(cheap, is_copy):
    corpora = with_two_languages(cheap).config["corpora"]
    test = corpora["german"]["splits"]["test"]
    if is_copy:
        test = write_pairs(cheap.folder, "more", number_pairs(5, 7) + number_pairs(12, 2))
    corpora["shouted"]["splits"]["train"] = test
    with pytest.raises(UserError, match=r"`shouted\.train` and `test` hold the same data"):
        cheap.run()
    corpora["german"]["may_overlap"] = {"test": "train"}
    cheap.run()
    assert cheap.scores()["german.test"]


def test_a_mix_needs_a_mixture_and_an_heir_may_change_its_rule(cheap):
    with_two_languages(cheap).base["train"]["mix"] = {"temperature": 5}
    mix = {"weights": {"german": 3, "shouted": 1}}
    heir = cheap.config["experiments"]["heir"] = {"extends": "base", "train": {"mix": mix}}
    cheap.run("heir")
    assert cheap.last.plan.pipelines["heir"].weights.settings["mix"] == {"weights": [0.75, 0.25]}
    heir["corpus"] = "german"
    with pytest.raises(UserError, match="needs several corpora"):
        cheap.run()
