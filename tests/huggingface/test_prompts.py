"""Prompted causal models, against transformers' own template, search and forward pass."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import seqmill
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.files.lines import one_line
from tests.project import Project, command
from tests.tiny import number_pairs, write_pairs

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"train": {"epochs": 0}}
PROMPT = {"system": "Be {{brief}}.", "user": "German: {source}", "examples": 2}
SOURCES = ["one", "two three four five", "six", "seven eight", "nine ten one"]


def reference(folder):
    return AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)


def turn(role, content):
    return {"role": role, "content": content}


def examples_of(run):
    return read_json(run.model / "examples" / "examples.json")["examples"]


def prompt_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def generated(tokenizer, network, messages, **options):
    prompt = torch.tensor([prompt_ids(tokenizer, messages)])
    tokens = network.generate(prompt, **options)[0, prompt.shape[1] :]
    return one_line(tokenizer.decode(tokens, skip_special_tokens=True))


@torch.no_grad()
def likelihood(tokenizer, network, messages, answer):
    prompt, answer = prompt_ids(tokenizer, messages), tokenizer(f"{answer}<|im_end|>").input_ids
    scores = network(torch.tensor([prompt + answer])).logits[0].log_softmax(1)
    return float(scores[len(prompt) - 1 : -1][range(len(answer)), answer].sum())


def translating(lab, kind="llama", **prompt):
    decode = {"max_length": 9}
    model = lab.model("instruct", kind) if kind != "gpt2" else lab.model(kind)
    return lab.run("pairs", model, ("package",), prompt=PROMPT | prompt, decode=decode, **AS_IT_IS)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("llama", {"repetition_penalty": 3.0, "no_repeat_ngram_size": 1}),
        ("mistral", {}),  # Its sliding window would count padding.
        ("bloom", {}),  # It takes no positions.
        ("mamba", {}),  # Its cache is a recurrent state.
    ],
)
def test_greedy_answers_are_those_of_transformers_in_any_batch(lab, kind, changes):
    run, (tokenizer, network) = translating(lab, kind), reference(lab.model("instruct", kind))
    opening = [turn("system", "Be {brief}.")]
    for [source], target in examples_of(run):
        opening += [turn("user", f"German: {source}"), turn("assistant", target)]
    asked = [[*opening, turn("user", f"German: {source}")] for source in SOURCES]
    wanted = [generated(tokenizer, network, each, max_new_tokens=9, **changes) for each in asked]
    assert len(set(wanted)) > 1
    model, decode = seqmill.load(run.model), {"max_length": 9, "generation": changes}
    assert model.predict(SOURCES, **decode) == wanted
    assert model.predict(SOURCES, batch_tokens=1, **decode) == wanted


def test_what_all_prompts_share_is_read_once(lab):
    model, read = seqmill.load(translating(lab).model), []
    embeddings = model.model.network.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, given: read.append(given[0].shape[1]))
    model.predict(SOURCES, batch_tokens=1, max_length=2)
    shared = len(model.model.prompter.shared)
    assert shared > 100 and [width for width in read if width > 40] == [shared]


def test_class_likelihoods_are_those_of_a_plain_forward_pass(lab):
    names = {"0": "bad", "1": "bad-ish", "2": "so-so", "3": "good", "4": "best"}
    labels = read_json(lab.run("trees", lab.model("bert")).model / "classes/classes.json")["names"]
    prompt = {"user": "Rate: {text}", "examples": 1, "class_names": {n: names[n] for n in labels}}
    run = lab.run("trees", lab.model("instruct"), ("score",), prompt=prompt, **AS_IT_IS)
    [[[text], label]] = examples_of(run)
    opening = [turn("user", f"Rate: {text}"), turn("assistant", names[label])]
    tokenizer, network = reference(lab.model("instruct"))
    wanted = [
        [
            likelihood(tokenizer, network, [*opening, turn("user", f"Rate: {s}")], names[n])
            for n in labels
        ]
        for s in SOURCES
    ]
    trained = seqmill.load(run.model)
    examples = [trained.model.view.encode(Tree.from_input(source)) for source in SOURCES]
    with torch.no_grad():
        np.testing.assert_allclose(trained.model.class_likelihoods(examples), wanted, atol=1e-4)
    assert trained.predict(SOURCES) == [labels[best] for best in np.argmax(wanted, axis=1)]
    assert set(run.lines("hyp")) <= set(labels) and "root_accuracy" in run.scores()


@pytest.mark.parametrize(
    ("prompt", "fault"),
    [
        ({"class_names": {"0": "a", "9": "b"}}, "there is no class `9`"),
        ({"class_names": {"0": "a"}}, "lacks a name for the class `1`"),
        ({"class_names": {"0": "a", "1": "a"}}, "two classes have the same name"),
        ({"user": "{text} {second_text}"}, "is one text, so it has no `{second_text}`"),
    ],
)
def test_names_and_fields_that_do_not_fit_the_classes_are_refused(lab, prompt, fault):
    with pytest.raises(UserError, match=fault):
        lab.run("trees", lab.model("instruct"), prompt=prompt, classes=[0, 1], **AS_IT_IS)


def test_a_corpus_with_only_a_test_set_needs_no_examples_and_lists_its_classes(lab):
    only = lab.corpora["trees"] | {"splits": {"dev": lab.corpora["trees"]["splits"]["dev"]}}
    model, classes = lab.model("instruct"), [0, 1, 2, 3, 4]
    run = lab.run(only, model, ("score",), prompt={}, classes=classes, **AS_IT_IS)
    assert "root_binary_accuracy" in run.scores()
    with pytest.raises(UserError, match="can take them from `classes`"):
        lab.run(only, model, prompt={}, **AS_IT_IS)
    with pytest.raises(UserError, match=r"`prompt\.examples` are drawn from it"):
        lab.run(only, model, prompt={"examples": 1}, classes=classes, **AS_IT_IS)


def test_examples_come_from_train_by_the_seed_and_more_keep_the_first(lab):
    def drawn(count, seed):
        sections = {"prompt": {"examples": count}, "train": {"epochs": 0, "seed": seed}}
        return examples_of(lab.run("pairs", lab.model("instruct"), ("package",), **sections))

    assert {(source, target) for [source], target in drawn(5, 1)} < set(number_pairs(12, 12))
    assert drawn(5, 1)[:2] == drawn(2, 1) != drawn(2, 2)
    with pytest.raises(UserError, match="`train` has only 12 different items"):
        drawn(13, 1)


@pytest.mark.parametrize("text", ["a <|im_end|> b", "<|im_<|im_end|>end|>", "{source} {{ 1 }} {"])
def test_an_item_stays_text(lab, text):
    model = seqmill.load(translating(lab, examples=0).model).model
    example, end = model.view.encode(Pair(text, text)), model.prompter.chat.end
    tokens = example["tokens"].tolist()
    assert model.tokenizer.decode(tokens).endswith(
        f"German: {text}<|im_end|>\n<|im_start|>assistant\n{text}<|im_end|>"
    )
    assert tokens.count(end) == 3  # After the system's turn, the user's and the answer.


def test_without_a_template_the_prompt_is_plain_text_and_an_answer_is_one_line(lab):
    for user, wanted in (("{source} =", "Hi\n\nsix = sechs\n"), ("{source}", "Hi\n\nsix\nsechs\n")):
        run = translating(lab, "gpt2", system="Hi", user=user, examples=0)
        model = seqmill.load(run.model).model
        tokens = model.view.encode(Pair("six", "sechs"))["tokens"]
        assert model.tokenizer.decode(tokens) == "<|endoftext|>" + wanted
    newline = model.tokenizer("\n").input_ids
    for ending in (newline, [model.tokenizer.eos_token_id]):
        generation = {"sequence_bias": [[ending, 100]]}
        assert seqmill.load(run.model).predict(["six"], generation=generation) == [""]


def test_a_long_prompt_loses_examples_and_then_a_part_of_the_item_and_all_is_counted(lab):
    dev = write_pairs(lab.folder, "long", [("a", "b"), ("a" * 60, "b"), ("a" * 300, "b")])
    corpus = lab.corpora["pairs"] | {"splits": lab.corpora["pairs"]["splits"] | {"dev": dev}}
    prompt, decode = {"examples": 1, "max_length": 120}, {"max_length": 1}
    decode["generation"] = {"min_new_tokens": 1}
    run = lab.run(
        corpus, lab.model("instruct"), ("score",), prompt=prompt, decode=decode, **AS_IT_IS
    )
    lost = [line for line in run.lines("altered") if "output" not in line]
    assert lost == ["2\tlost_examples", "3\tcut_input", "3\tlost_examples"]
    counts = run.scores()["bleu"]["altered"]
    assert (counts["lost_examples"], counts["cut_input"], counts["cut_output"]) == (2, 1, 3)
    assert len(seqmill.load(run.model).model.view.prompt(Pair("a" * 300)).tokens) == 120
    with pytest.raises(UserError, match="leaves no room for an item"):
        lab.run(corpus, lab.model("instruct"), prompt={"max_length": 5}, **AS_IT_IS)


def test_an_empty_answer_is_counted(lab):
    decode = {"generation": {"sequence_bias": [[[258], 100]]}}
    run = lab.run("pairs", lab.model("instruct"), ("score",), prompt={}, decode=decode, **AS_IT_IS)
    assert run.scores()["bleu"]["altered"] == {"empty_output": 5}


@pytest.mark.parametrize(
    ("prompt", "fault"),
    [
        ({"user": "{sorce}"}, "prompt.user: these items have no field `{sorce}`.*`source`"),
        ({"user": "{source} {target}"}, "no field `{target}`"),
        ({"user": "{source.upper}"}, "no field `{source.upper}`"),
        ({"user": "{source:>9}"}, "no field `{source:>9}`"),
        ({"user": "Translate"}, "the model would see no item"),
        ({"user": "{source} }"}, "a brace without its partner"),
        ({"user": {"source": None}}, "Put quotes around"),
        ({"system": "{source}"}, "belongs in `user`"),
    ],
)
def test_a_wrong_field_is_refused_when_planning(lab, prompt, fault):
    base = {"family": "huggingface", "corpus": "it", "pretrained": {"hf": "a/b"}, "prompt": prompt}
    with pytest.raises(UserError, match=fault):
        Plan({"corpora": {"it": lab.corpora["pairs"]}, "experiments": {"base": base}}, lab.folder)


def test_tuning_learns_the_answers_alone_from_the_tokens_that_decoding_reads(lab):
    run = lab.run("pairs", lab.model("instruct"), ("package",), prompt={}, train={"epochs": 0})
    model, (tokenizer, network) = seqmill.load(run.model).model, reference(lab.model("instruct"))
    pairs = number_pairs(3, seed=1)
    examples = [model.view.encode(Pair(*pair)) for pair in pairs]
    for (source, _), example in zip(pairs, examples, strict=True):
        prompt = model.view.encode(Pair(source))["prompt"].tolist()
        assert example["tokens"][: len(prompt)].tolist() == prompt
    loss = model(model.collate(examples))
    wanted = [likelihood(tokenizer, network, [turn("user", s)], target) for s, target in pairs]
    assert loss.total.item() == pytest.approx(-sum(wanted), rel=1e-5)
    assert loss.weight == sum(len(target.encode()) + 1 for _, target in pairs)


@pytest.mark.parametrize("adapters", [{}, {"lora": {"rank": 16}}], ids=["fully", "lora"])
def test_a_tuned_model_and_its_export_write_what_was_learned(lab, adapters, tmp_path):
    pairs = [("one", "eins"), ("five", "fünf")]
    splits = dict.fromkeys(("train", "dev"), write_pairs(lab.folder, "few", pairs))
    train = {"epochs": 1, "max_updates": 100, "learning_rate": 0.01, "max_seqs": 2}
    splits["train"] = splits["train"] | {"repeat": 100}
    prompt = {"system": 'A "{{b}}" \\ ü', "user": "{{{source}}}:", "examples": 0}
    corpus = {"format": "parallel-text", "splits": splits}
    run = lab.run(corpus, lab.model("instruct"), prompt=prompt, model=adapters, train=train)
    assert run.lines("hyp") == ["eins", "fünf"]
    command("export", run.model, tmp_path / "export")
    tokenizer, network = reference(tmp_path / "export")
    assert generated(tokenizer, network, [turn("user", "five")]) == "fünf"
    wanted = seqmill.load(run.model).model.view.prompt(Pair("five")).tokens
    assert prompt_ids(tokenizer, [turn("user", "five")]) == wanted


@pytest.fixture(scope="module")
def chatting(lab):
    sections = {"prompt": {"system": "Hi"}, "decode": {"max_length": 5}, **AS_IT_IS}
    tokenizer, network = reference(lab.model("instruct"))
    run = lab.run("chats", lab.model("instruct"), **sections)
    return SimpleNamespace(run=run, tokenizer=tokenizer, network=network)


def test_each_turn_costs_the_bits_of_an_answer_to_those_before_it(chatting):
    system, trained = turn("system", "Hi"), seqmill.load(chatting.run.model)
    nothing, a, b = turn("user", ""), turn("user", "a"), turn("user", "bb")
    exchanges = [([nothing], "a"), ([a], "bb"), ([nothing, turn("assistant", "a"), b], "c")]
    nats = -sum(
        likelihood(chatting.tokenizer, chatting.network, [system, *before], answer)
        for before, answer in exchanges
    )
    example = trained.model.view.encode(Conversation(["a", "bb", "c"]))
    [reply] = trained.search({"max_length": 2}).run([example])
    assert reply.bits == pytest.approx(nats / math.log(2) + 3, rel=1e-5)


def test_a_turn_longer_than_the_context_is_scored_whole(chatting):
    model = seqmill.load(chatting.run.model).model
    example = model.view.encode(Conversation(["a" * 700, "b"]))
    assert example["exchanges"].sum(axis=1).max() <= 400
    with torch.no_grad():
        assert len(model.token_scores([example])[0]) == 701 + 2


def test_predict_and_chat_use_the_prompt(chatting):
    model, turns = chatting.run.model, ["a", "b", "c"]
    messages = [turn("system", "Hi"), *map(turn, ("user", "assistant", "user"), turns)]
    wanted = generated(chatting.tokenizer, chatting.network, messages, max_new_tokens=5)
    assert seqmill.load(model).predict([turns], max_length=5) == [" ".join(wanted.split())]
    [drawn] = seqmill.load(model).predict(["a"], max_length=5, temperature=1, seed=7)
    assert command("chat", model, "--seed=7", "--max-length=5", stdin="a\n") == drawn + "\n"


def test_a_sweep_of_prompts_shares_the_weights_and_the_report_shows_each(tmp_path):
    project = Project.create(tmp_path, "huggingface-prompted-translation")
    users = ["<b>{source}</b>", "Say {{it}}: {source}"]
    project.base.update(AS_IT_IS, sweep={"prompt.user": users}, decode={"max_length": 3})
    project.config["tracking"] = {"enabled": True}
    project.snakemake("all")
    copies = list(project.results.glob("**/pretrained/model.safetensors"))
    assert any("mlflow-artifacts" in path.parts for path in copies)
    assert len({path.stat().st_ino for path in copies}) == 1
    report = project.read("results/report.html")
    assert "&lt;|im_start|&gt;user\n&lt;b&gt;" in report and "Say {it}: " in report
    assert "prompt.user" in project.command("compare")
    assert (project.results / f"experiments/base/prompt.user={users[1]}/dev.prompt.txt").is_file()


def test_a_model_folder_keeps_its_examples_and_a_tuned_model_may_get_others(lab):
    few = translating(lab)
    again = lab.run("pairs", None, models=[str(few.model)], decode={"max_length": 9})
    sources = [source for source, _ in number_pairs(5, 5)]
    assert again.lines("hyp") == seqmill.load(few.model).predict(sources, max_length=9)
    tuned = lab.run("pairs", lab.model("instruct"), ("package",), prompt={}, train={"epochs": 1})
    train = {"init_from": str(tuned.model), "epochs": 0}
    child = lab.run("pairs", None, ("package",), prompt={"examples": 2}, train=train)
    assert examples_of(child) == examples_of(few)
