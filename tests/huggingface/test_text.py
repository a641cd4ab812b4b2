"""Translation, classes and dialogue on tiny random models, against transformers' own results."""

import json
import math

import pytest
import torch
import transformers
from transformers import AutoTokenizer

import seqmill
from seqmill.data.corpora.labelled.tree import running_text
from seqmill.data.text.words import split_words
from seqmill.errors import UserError
from tests.char_rnn.tiny import counting
from tests.project import command
from tests.tiny import number_pairs

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
BRIEFLY = {"epochs": 2, "max_seqs": 4, "learning_rate": 0.03}
SOURCES = [source for source, _ in number_pairs(5, 5)]


def translations(folder, texts, languages=None, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder, **languages or {})
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    found = [
        network.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=6, **options)[0]
        for text in texts
    ]
    return [text.strip() for text in tokenizer.batch_decode(found, skip_special_tokens=True)]


@pytest.mark.parametrize(
    ("kind", "settings", "target_goes_in"),
    [
        ("t5", {"prefix": "translate:"}, None),
        ("marian", {}, None),
        ("mbart", {"source_language": "en_XX", "target_language": "de_DE"}, "decoder_start"),
        ("mbart50", {"source_language": "en_XX", "target_language": "de_DE"}, "forced_bos"),
        ("nllb", {"source_language": "eng_Latn", "target_language": "deu_Latn"}, "forced_bos"),
    ],
)
def test_a_fine_tuned_translator_agrees_with_its_export(
    lab, tmp_path, kind, settings, target_goes_in
):
    decode = {"beam": 2, "max_length": 6}
    run = lab.run("pairs", lab.model(kind), train=BRIEFLY, decode=decode, **settings)
    first, last = json.loads((run.training / "training.json").read_bytes())["epochs"]
    assert last["dev"]["loss"] < first["dev"]["loss"]
    assert not list(run.model.rglob("*.bin")), "a model folder holds no pickle"

    command("export", run.model, tmp_path, "--inexact")
    texts = [f"{settings.get('prefix', '')} {source}".strip() for source in SOURCES]
    languages = {"src_lang": settings["source_language"]} if target_goes_in else {}
    assert run.lines("hyp") == translations(tmp_path, texts, languages, num_beams=2)
    if target_goes_in:
        generation = transformers.GenerationConfig.from_pretrained(tmp_path)
        token = getattr(generation, f"{target_goes_in}_token_id")
        assert AutoTokenizer.from_pretrained(tmp_path).decode(token) == settings["target_language"]


def test_pickled_weights_give_the_same_model_and_odd_inputs_keep_their_lines(lab, caplog):
    folder = lab.model("marian")
    run = lab.run("pairs", folder, ("package",), train=AS_IT_IS)
    found = seqmill.load(run.model).predict(["one two", "", "ten " * 40], max_length=6)
    assert found[:2] == [*translations(folder, ["one two"]), ""] and found[0] and found[2]
    assert "at least 1 input cut to the length that the model can read" in caplog.text


def test_a_classifier_as_it_is_takes_the_names_that_the_corpus_has(lab):
    folder = lab.model("bert", ("bad", "good"))
    run = lab.run("trees", folder, ("score",), train=AS_IT_IS, classes=[0, 2])
    assert "baselines" not in run.scores()["root_binary_accuracy"]
    assert set(run.scores()) == {"root_accuracy", "root_binary_accuracy", "overlap"}

    texts = ["a good film", "not", "dull, isn't it?", "the end", "zzz"]
    theirs = transformers.pipeline("text-classification", folder)(texts)
    ours = seqmill.load(run.model).predict(texts)
    assert ours == [{"bad": "0", "good": "2"}[each["label"]] for each in theirs]


def test_a_head_with_the_same_classes_in_another_order_keeps_its_meaning(lab):
    folder = lab.model("bert", ("2", "0", "1"))
    still = {"epochs": 1, "learning_rate": 1e-12}
    before, after = (lab.run("trees", folder, train=train) for train in (AS_IT_IS, still))
    for old, new in zip(before.lines("jsonl"), after.lines("jsonl"), strict=True):
        assert json.loads(new)["probabilities"] == pytest.approx(
            json.loads(old)["probabilities"], abs=1e-4
        )


@pytest.mark.parametrize("model", [("bert",), ("bert", ("bad", "good")), ("gpt2",)])
def test_a_model_gets_a_head_for_the_classes_of_the_corpus(lab, tmp_path, model):
    run = lab.run("trees", lab.model(*model), ("package",), train=BRIEFLY | {"epochs": 1})
    command("export", run.model, tmp_path)
    texts = ["a good film", "not", "dull"]
    theirs = transformers.pipeline("text-classification", str(tmp_path))(texts, top_k=None)
    assert {each["label"] for each in theirs[0]} == {"0", "1", "2"}
    assert seqmill.load(run.model).predict(texts) == [each[0]["label"] for each in theirs]


@pytest.mark.parametrize("text", ["It isn't \"good\" (at $5), we'd say.", "Ann's 1/2 off!"])
def test_words_are_joined_to_the_text_that_they_came_from(text):
    assert running_text(split_words(text)) == text


def test_bits_are_the_networks_own_with_half_a_window_of_context(lab):
    folder = lab.model("gpt2")
    run = lab.run("chats", folder, ("score",), train=AS_IT_IS, decode={"max_length": 3})
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    texts = ["".join(f"> {turn}\n" for turn in turns) + "\n" for turns in counting(5, 5)]
    tokens = torch.tensor(tokenizer("<|endoftext|>" + texts[0]).input_ids)
    assert len(tokens) > 49, "it takes three windows of 32"
    nats = 0.0
    for place in range(1, len(tokens)):
        context = tokens[max(0, (place - 17) // 16 * 16) : place]
        nats -= network(context[None]).logits[0, -1].log_softmax(0)[tokens[place]].item()
    bits = list(map(float, run.lines("bits")))
    assert bits[0] == pytest.approx(nats / math.log(2), abs=1e-2)
    assert run.scores()["bits_per_char"]["value"] == pytest.approx(sum(bits) / len("".join(texts)))


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch(lab):
    run = lab.run("chats", lab.model("gpt2"), ("package",), train=BRIEFLY)
    model, turns = seqmill.load(run.model), ["one", ["two", "três"], "five " * 30]
    replies = model.predict(turns, temperature=1, max_length=8)
    assert replies == model.predict(turns, temperature=1, max_length=8, batch_tokens=1)
    assert replies != model.predict(turns, temperature=1, max_length=8, seed=2)
    assert not any("\n" in reply for reply in replies)
    chat = command(
        "chat", run.model, "--seed=1", "--max-length=8", stdin="one\ntwo\n--reset\none\n"
    )
    first, _, _, again = chat.splitlines()
    assert first == again == replies[0]


@pytest.mark.parametrize(
    ("corpus", "model", "settings", "message"),
    [
        ("pairs", "bert", {}, "`bert` model, which suits classes. It is wanted for translation"),
        ("chats", "bert", {}, "needs a causal language model"),
        ("speech", "t5", {}, "needs Whisper, or a CTC model"),
        ("trees", "bert", {"train": AS_IT_IS}, "has not been trained to classify"),
        ("pairs", "nllb", {}, "`source_language`: .* must be told the language"),
        ("pairs", "nllb", {"source_language": "eng"}, "Did you mean `eng_Latn`"),
        ("pairs", "t5", {"target_language": "de"}, "has no language codes"),
        ("pairs", "t5", {"model": {"config": {"dropout": 0}}}, "Did you mean `dropout_rate`"),
        ("pairs", "t5", {"model": {"config": {"d_ff": 8}}}, "cannot change sizes"),
        ("pairs", "t5", {"model": {"lora": {"modules": ["qq"]}}}, "Did you mean `q`"),
        ("pairs", "t5", {"language": "en"}, "language: unknown key"),
        ("pairs", None, {}, "`pretrained` is required"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(lab, corpus, model, settings, message):
    with pytest.raises(UserError, match=message):
        lab.run(corpus, model and lab.model(model), **settings)
