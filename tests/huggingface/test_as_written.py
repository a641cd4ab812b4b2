"""Text reaches a model and leaves it as it was written. What cannot is refused or counted."""

import csv
import json
from pathlib import Path

import pytest
import torch
import transformers

import seqmill
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.tokens import Speller
from seqmill.errors import UserError
from tests.char_rnn.tiny import write_transcript
from tests.project import Project
from tests.sounds import spoken, write_manifest
from tests.tiny import write_pairs

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
POLISH = [("mr muñoz", "pan muñoz"), ("small and yellow", "mały i żółty")]


def labelled(lab, name, rows, **part):
    with (lab.folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    splits = {split: {"file": f"{name}.csv", **part} for split in ("train", "dev")}
    return {"format": "labelled-sentences", "splits": splits}


def parallel(lab, name, pairs):
    splits = dict.fromkeys(("train", "dev"), write_pairs(lab.folder, name, pairs))
    return {"format": "parallel-text", "splits": splits}


def probabilities(run):
    rows = [list(json.loads(line)["probabilities"].values()) for line in run.lines("jsonl")]
    return torch.tensor(rows)


def theirs(folder, inputs, **options):
    """The probabilities that transformers gives each input by itself."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    each = (tokenizer(*texts, return_tensors="pt", **options) for texts in inputs)
    return torch.cat([network(**encoded).logits for encoded in each]).softmax(dim=1).detach()


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_classifier_reads_each_row_as_it_was_written(lab):
    texts = ["A plain sentence.", "Loved it :-) <3", "See https://example.org/a @sam #fail"]
    texts += ["这部电影很好看。", "It’s ‘fine’ — for €5…", "was <s>bad</s> good"]
    corpus = labelled(lab, "written", [("text", "label"), *((text, 0) for text in texts)])
    run = lab.run(corpus, folder := lab.model("classifier", "roberta"), train=AS_IT_IS)
    expected = theirs(folder, [[text] for text in texts], split_special_tokens=True)
    assert_close(probabilities(run), expected)


@pytest.mark.parametrize("model", [("bert", ("0", "1")), ("classifier", "roberta")], ids=str)
def test_a_classifier_reads_a_pair_as_a_pair(lab, model):
    pairs = [("to the shop", "to the store"), ("he sang", "he ran far away")]
    rows = [("one", "two", "label"), *((*pair, 1) for pair in pairs)]
    corpus = labelled(lab, "pairs", rows, text_column=["one", "two"])
    run = lab.run(corpus, lab.model(*model), train=AS_IT_IS)
    assert_close(probabilities(run), theirs(lab.model(*model), pairs))
    assert seqmill.load(run.model).predict(pairs) == run.lines("hyp")


@pytest.mark.parametrize("kind", ["t5", "marian", "mbart", "nllb", "bart"])
def test_the_spelling_of_a_special_token_is_text(lab, kind):
    speller = Speller(Pretrained(Path(lab.model(kind))))
    tokenizer = speller.tokenizer
    tokenizer.tgt_lang = getattr(tokenizer, "src_lang", None)
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    for spell in (lambda text: speller.read(text).ids.tolist(), speller.target):
        around = [token for token in spell("one") if token in special]
        assert [token for token in spell("one </s> two<pad>en_XX") if token in special] == around


@pytest.mark.parametrize("kind", ["xlnet", "gpt2", "fnet", "convbert"])
def test_no_class_depends_on_its_batch(lab, kind):
    texts = ["a", "two three four five six", "ten nine", "six five"]
    rows = [("text", "label"), *zip(texts, "0120", strict=True)]
    folder, still = lab.model("classifier", kind), {"epochs": 1, "learning_rate": 1e-12}
    run = lab.run(labelled(lab, "lengths", rows), folder, train=still)
    expected = theirs(folder, [[text] for text in texts])
    assert_close(probabilities(run), expected)
    [epoch] = json.loads((run.training / "training.json").read_bytes())["epochs"]
    loss = -expected[range(4), [0, 1, 2, 0]].log().mean()
    assert epoch["dev"]["loss"] == pytest.approx(float(loss), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("t5", {}),
        ("marian", {}),
        ("mbart", {"source_language": "en_XX", "target_language": "de_DE"}),
        ("nllb", {"source_language": "eng_Latn", "target_language": "deu_Latn"}),
    ],
)
def test_training_on_characters_that_the_tokenizer_lacks_is_refused(lab, kind, settings):
    with pytest.raises(UserError, match=r"lacks 4 characters .*: ñ ó ł ż\. Set `model\.add_char"):
        lab.run(parallel(lab, "polish", POLISH), lab.model(kind), **settings)


def test_so_is_a_target_that_its_normaliser_changes_and_a_classifiers_text(lab):
    corpus = parallel(lab, "comma", [("one", "eins，zwei")])
    with pytest.raises(UserError, match=r"lacks 1 character .*: ，\. Set"):
        lab.run(corpus, lab.model("t5"))
    with pytest.raises(UserError, match=r": ，\. They could not be added"):
        lab.run(corpus, lab.model("marian"), model={"add_characters": True})
    corpus = labelled(lab, "emoji", [("text", "label"), ("Ñice 😀", 1), ("dull", 0)])
    with pytest.raises(UserError, match=r"lacks 1 character .*: 😀\. Set"):
        lab.run(corpus, lab.model("bert"))


def test_so_is_the_word_delimiter_in_a_transcript_for_ctc(lab):
    part = write_manifest(lab.folder, "bar", ["ab | cd"], [spoken("ab cd")])
    corpus = {"format": "audio-manifest", "splits": {"train": part, "dev": part}}
    with pytest.raises(UserError, match=r"has a `\|`, which .* would learn as a space"):
        lab.run(corpus, lab.model("wav2vec2", "DCBA"))


def test_characters_that_are_allowed_to_be_lost_are_counted(lab):
    train = {"epochs": 1, "allow_lost_characters": True}
    corpus, decode = parallel(lab, "polish", POLISH), {"max_length": 2}
    run = lab.run(corpus, lab.model("t5"), ("score",), train=train, decode=decode)
    altered = run.scores()["bleu"]["altered"]
    assert (altered["unreadable_input"], altered["unwritable_reference"]) == (1, 2)


def test_a_language_model_that_cannot_spell_the_text_is_refused(lab, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(lab.model("classifier", "xlnet"))
    network = transformers.AutoModelForCausalLM.from_pretrained(lab.model("gpt2"))
    for part in (tokenizer, network):
        part.save_pretrained(tmp_path)
    splits = {"dev": write_transcript(lab.folder, "lossy", [["one", "três"]])}
    with pytest.raises(UserError, match=r"loses .*'ê' in the conversation .* would be too low"):
        lab.run({"format": "transcript", "splits": splits}, str(tmp_path), train=AS_IT_IS)


def test_what_was_cut_is_counted_beside_the_score(lab, tmp_path):
    part = write_pairs(tmp_path, "test", [("one " * 30, "eins"), ("two", "zwei"), ("", "drei")])
    experiment = {"family": "huggingface", "corpus": "it", "pretrained": lab.model("marian")}
    # Marian is forced to end at the limit, so that a cut output looks complete.
    decode = {"max_length": 3, "generation": {"min_length": 9}}
    config = {
        "corpora": {"it": {"format": "parallel-text", "splits": {"test": part}}},
        "experiments": {"base": experiment | {"train": AS_IT_IS, "decode": decode}},
        "tracking": {"enabled": False},
    }
    project = Project(tmp_path, config)
    project.run()
    assert project.scores()["test"]["bleu"]["altered"] == {"cut_input": 1, "cut_output": 2}
    lines = project.read("results/experiments/base/test.altered").splitlines()
    assert lines == ["1\tcut_input", "1\tcut_output", "2\tcut_output"]
    said = "1 input cut to the length that the model can read, 2 outputs cut at `decode.max_length`"
    assert said in " ".join(project.output.rpartition("experiment ")[2].split())


@pytest.mark.parametrize(
    ("corpus", "kind", "settings", "count"),
    [("speech", "whisper", {"language": "en"}, 4), ("chats", "gpt2", {}, 5)],
)
def test_so_are_transcripts_and_replies(lab, corpus, kind, settings, count):
    decode = {"max_length": 2, "generation": {"min_new_tokens": 2}}
    run = lab.run(corpus, lab.model(kind), ("score",), train=AS_IT_IS, decode=decode, **settings)
    assert next(iter(run.scores().values()))["altered"]["cut_output"] == count


def test_a_classifier_reads_as_much_as_it_has_positions_for(lab):
    texts = ["a" * 36, "a" * 37]
    corpus = labelled(lab, "long", [("text", "label"), *((text, 0) for text in texts)])
    run = lab.run(corpus, lab.model("classifier", "roberta"), ("score",), train=AS_IT_IS)
    assert run.lines("altered") == ["2\tcut_input"]
    assert_close(*probabilities(run))
