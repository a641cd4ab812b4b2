"""`decode.rescore`, on a Transformer and on a recogniser."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import seqmill
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.tasks.outputs import NbestEntry
from seqmill.tasks.rescoring import read_nbest
from tests.huggingface import tiny
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

pytestmark = pytest.mark.pretrained


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("rescoring"))
    splits = project.config["corpora"]["tiny"]["splits"]
    splits["test"] = write_pairs(project.folder, "test", number_pairs(70, seed=3))
    project.base["decode"] = {"beam": 4, "nbest": 4}
    project.run()
    for name in ("gpt2", "instruct"):
        getattr(tiny, name)(project.folder / name)
    project.config["experiments"]["again"] = {"extends": "base", "decode": {"rescore": "instruct"}}
    project.steps = project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy_to(tmp_path)


def lines(project, name):
    return project.read(f"results/experiments/{name}").splitlines()


def sources(split_size, seed):
    return [source for source, _ in number_pairs(split_size, seed)]


def test_it_searches_nothing_again_and_is_no_worse_on_dev(finished):
    assert not {"train", "encode"} & set(finished.steps)
    searches = [job for job in finished.jobs("decode") if "model" in job.spec().inputs]
    assert len(searches) == 2
    tuned = read_json(finished.results / "experiments/again/model/rescoring/tuned.json")
    first, second = (finished.scores(name)["dev"]["bleu"]["value"] for name in ("base", "again"))
    assert (first, second) == pytest.approx((tuned["first_pass"]["bleu"], tuned["bleu"]))
    assert second == pytest.approx(max(trial["bleu"] for trial in tuned["trials"]))
    assert len({trial["bleu"] for trial in tuned["trials"]}) > 1


def test_given_weights_choose_by_the_models_own_log_probability_everywhere(project):
    decode = {"rescore": "instruct", "rescore_weight": 0.5, "rescore_bonus": 20}
    project.config["experiments"]["again"]["decode"] = decode
    assert "decode" not in project.run()
    tokenizer = AutoTokenizer.from_pretrained(project.folder / "instruct")
    network = AutoModelForCausalLM.from_pretrained(project.folder / "instruct")

    @torch.no_grad()
    def total(entry):
        tokens = torch.tensor([tokenizer(f"<|endoftext|>{entry.text}<|endoftext|>").input_ids])
        nats = network(tokens, labels=tokens).loss * (tokens.shape[1] - 1)
        return entry.score + 0.5 * (20 * len(entry.text.split()) - nats)

    first_pass = (project.results / "experiments/base/test.nbest").resolve().parent
    wanted = [max(entries, key=total).text for entries in read_nbest(first_pass)]
    assert lines(project, "again/test.hyp") == wanted != lines(project, "base/test.hyp")
    model = seqmill.load(project.results / "experiments/again/model")
    assert model.predict(sources(70, 3)) == wanted
    assert model.predict(sources(70, 3), rescore=None) == lines(project, "base/test.hyp")
    assert "decode.rescore" in project.command("compare", "--test", "items")
    with pytest.raises(UserError, match=r"leaves out `decode\.rescore`"):
        project.command("export", "again", "export")


def test_another_rescorer_takes_shards_and_a_model_folder_brings_its_own(project):
    experiments = project.config["experiments"]
    experiments["other"] = {"extends": "again", "decode": {"rescore": "gpt2"}}
    experiments["other"]["resources"] = {"decode": {"shards": 2}}
    folder = str((project.results / "experiments/again/model").resolve())
    experiments["copied"] = {"models": [folder], "corpus": "tiny"}
    before = {job.address for job in project.jobs("decode")}
    project.run("other")
    new = [job.spec() for job in project.jobs("decode") if job.address not in before]
    assert any("shard" in spec.settings for spec in new)
    assert not any("model" in spec.inputs for spec in new)
    assert lines(project, "other/test.nbest") != lines(project, "again/test.nbest")
    project.run("copied")
    assert lines(project, "copied/test.nbest") == lines(project, "again/test.nbest")


@pytest.mark.parametrize(
    ("decode", "fault"),
    [
        ({"nbest": None}, "Set `decode.nbest` too"),
        ({"rescore_bonus": 1}, "`rescore_bonus` needs `rescore_weight`"),
        ({"rescore": None, "rescore_weight": 1}, "need `rescore`"),
    ],
)
def test_settings_without_effect_are_refused(project, decode, fault):
    project.config["experiments"]["again"]["decode"] |= decode
    with pytest.raises(UserError, match=fault):
        project.run()


def test_a_recognisers_transcripts_are_rescored_and_have_no_word_times(tmp_path):
    project = Project.create(tmp_path, "huggingface-speech/wav2vec2")
    rescore = {"rescore": str(tiny.gpt2(tmp_path / "gpt2")), "rescore_weight": 9}
    project.base.update(train={"epochs": 0}, decode={"nbest": 4, **rescore})
    project.run()
    audio = min(tmp_path.glob("data/**/dev*.wav"))
    outputs = lines(project, "base/dev.hyp")
    assert [line.partition(" ")[2] for line in lines(project, "base/dev.text")] == outputs
    assert project.command("predict", "base", audio) == outputs[0] + "\n"
    assert not (project.results / "experiments/base/dev.ctm").exists()
    with pytest.raises(UserError, match="rescored transcript have no times"):
        project.command("predict", "base", audio, "--format=ctm")


@pytest.mark.parametrize("text", ["", "a ||| b= 1 ||| 2", "|||"])
def test_a_list_is_read_back_whatever_its_text(text, tmp_path):
    entry = NbestEntry(text, {"acoustic": -1.5, "length": 2}, -3.25)
    (tmp_path / "nbest").write_text(entry.line(1), encoding="utf-8")
    (tmp_path / "hyp").write_text("\n\n\n", encoding="utf-8")
    assert list(read_nbest(tmp_path)) == [[], [entry], []]
