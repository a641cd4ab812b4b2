"""Ensembles, language models and n-best lists with pretrained models."""

import json
import math
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch

import seqmill
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.tokens import spellings
from seqmill.data.text.language_model import ARPA_FILE
from seqmill.errors import UserError
from tests.huggingface.test_own_parts import AS_IT_IS, BRIEFLY, ENGLISH, replacing
from tests.project import run_in_process
from tests.sounds import RATE, spoken, write_manifest

pytestmark = pytest.mark.pretrained

TEXTS = ["one two three", "ten", "four five"]
GENERATING = {
    "t5": ("pairs", ("t5",), {}),
    "marian": ("pairs", ("marian",), {}),
    "whisper": ("speech", ("whisper", "2"), ENGLISH),
    "gpt2": ("chats", ("gpt2",), {}),
}
FEW_TRIALS = {"alphas": [0.5, 2], "betas": [0], "beam": 4}


def together(lab, corpus, model, *members):
    """The ensemble of these experiments, loaded."""
    common = {"family": "huggingface", "corpus": corpus}
    experiments = {f"m{n}": common | {"pretrained": model} | m for n, m in enumerate(members)}
    experiments["joint"] = common | {"models": list(experiments)}
    config = {"corpora": lab.corpora, "experiments": experiments}
    out, plan = run_in_process(lab.folder, config, ("package",))
    return seqmill.load(out(plan.pipelines["joint"].model))


def inputs_of(lab, corpus):
    return sorted(lab.folder.glob("data/audio/dev-*.wav"))[:3] if corpus == "speech" else TEXTS


def examples_of(trained, inputs):
    folder = trained.folder
    items = map(folder.family.item.from_input, inputs)
    return list(folder.family.encode_items(items, folder.settings(), folder.assets))


def nbest_lists(run):
    """For each input: (text, features, score)."""
    rows = [line.split(" ||| ") for line in run.lines("nbest")]
    lists = [
        [
            (text, list(map(float, parts.split()[1::2])), float(score))
            for _, text, parts, score in each
        ]
        for _, each in groupby(rows, key=lambda row: row[0])
    ]
    assert [each[0][0] for each in lists] == run.lines("hyp")
    return lists


@pytest.mark.parametrize("kind", ["marian", "whisper", "gpt2", "any language"])
def test_an_ensemble_of_identical_members_is_the_single_model(lab, kind):
    corpus, model, sections = GENERATING.get(kind, ("speech", ("whisper", "2"), {}))
    single = lab.run(corpus, lab.model(*model), ("package",), train=AS_IT_IS, **sections).model
    both = lab.run(corpus, None, ("package",), models=[str(single)] * 2).model
    single, both, inputs = seqmill.load(single), seqmill.load(both), inputs_of(lab, corpus)
    for decode in (
        {"generation": {"repetition_penalty": 1.5}},
        {"temperature": 1} if kind == "gpt2" else {"beam": 3},
    ):
        expected = single.predict(inputs, max_length=6, **decode)
        assert both.predict(inputs, max_length=6, **decode) == expected and any(expected)


def mean_log_probabilities(members, example, tokens):
    """[tokens, vocabulary], by a full forward pass of each member."""
    inputs = {"input_ids": torch.tensor([tokens])}
    if "source" in example:
        inputs = members[0].sources([example]) | {"decoder_input_ids": inputs["input_ids"]}
    elif "samples" in example:
        features = members[0].features([example["samples"].astype(np.float32) / 2**15])
        inputs = features | {"decoder_input_ids": inputs["input_ids"]}
    with torch.no_grad():
        each = [member.network(**inputs).logits[0].softmax(1) for member in members]
    return torch.stack(each).mean(0).log()


@pytest.mark.parametrize("kind", ["t5", "whisper", "gpt2"])
def test_an_untouched_model_and_its_fine_tuning_search_as_full_forward_passes_do(lab, kind):
    corpus, model, sections = GENERATING[kind]
    members = [sections | {"train": train} for train in (AS_IT_IS, BRIEFLY)]
    trained, inputs = together(lab, corpus, lab.model(*model), *members), inputs_of(lab, corpus)
    members, examples = list(trained.model.members), examples_of(trained, inputs)
    tokenizer, expected = members[0].tokenizer, []
    banned = members[1].generation(trained.folder.settings().decode).suppress_tokens or []
    for example in examples:
        prompt = members[0]._prompt if kind == "whisper" else list(example.get("prompt", [0]))
        written = []
        while len(written) < 5 and tokenizer.eos_token_id not in written:
            scores = mean_log_probabilities(members, example, prompt + written)[-1]
            scores[banned] = -math.inf
            written.append(int(scores.argmax()))
        text = tokenizer.decode(written, skip_special_tokens=True)
        expected.append(" ".join(text.partition("\n")[0].split()))
    assert trained.predict(inputs, max_length=5) == expected
    if kind == "gpt2":
        return

    # A beam reorders each member's cache, so the scores of all its hypotheses must be right.
    settings = trained.folder.settings({"beam": 3, "nbest": 3, "max_length": 5})
    search = trained.folder.family.build_search(trained.model, settings, trained.folder.assets)
    search._text = lambda tokens: " ".join(map(str, tokens))
    for example, output in zip(examples, search.run(examples), strict=True):
        assert len(output.nbest_entries) == 3
        for entry in output.nbest_entries:
            written = list(map(int, entry.text.split()))
            scores = mean_log_probabilities(members, example, prompt + written[:-1])
            total = float(scores[-len(written) :][range(len(written)), written].sum())
            assert entry.features["log_probability"] == pytest.approx(total, abs=1e-3)
    if kind == "whisper":
        timed = trained.search({"beam": 2})
        timed.needs_word_times = True
        assert [each.text for each in timed.run(examples)] == trained.predict(inputs, beam=2)


@pytest.mark.parametrize("kind", ["marian", "whisper"])
def test_a_word_model_is_tuned_and_counts_in_the_nbest_list(lab, kind):
    corpus, model, sections = GENERATING[kind]
    decode = {"beam": 3, "max_length": 6}
    sections = sections | {"train": BRIEFLY}
    plain = lab.run(corpus, lab.model(*model), decode=decode, **sections)
    sections |= {"language_model": {}, "tuning": {"lm_weights": [0, 0.5]}}
    decode |= {"nbest": 3, "lm_weight": 2, "length_penalty": 0}
    run = lab.run(corpus, lab.model(*model), decode=decode, **sections)
    assert run.training == plain.training
    assert len(json.loads((run.model / "tuning/tuned.json").read_bytes())["trials"]) == 2
    for entries in nbest_lists(run):
        assert entries == sorted(entries, key=lambda entry: -entry[2])
        for _, (own, words), score in entries:
            assert own < 1e-3 and score == pytest.approx(own + 2 * words, abs=1e-2)

    fused, inputs = seqmill.load(run.model), inputs_of(lab, corpus)
    without = seqmill.load(plain.model).predict(
        inputs, **{**decode, "nbest": None, "lm_weight": None}
    )
    decode.pop("nbest")
    assert fused.predict(inputs, **decode | {"lm_weight": 0}) == without
    found = fused.predict(inputs, **decode)
    assert without != found == fused.predict(inputs, **decode, batch_tokens=1)


@pytest.mark.parametrize("kind", ["t5", "marian", "bart", "whisper"])
def test_the_spellings_of_tokens_add_up_to_their_text(lab, kind):
    tokenizer = Pretrained(Path(lab.model(kind))).tokenizer
    pieces = spellings(tokenizer, len(tokenizer) + 2)
    written = "".join(pieces[token] for token in tokenizer("one ab fünf, zü").input_ids)
    assert written.encode(errors="surrogateescape").decode().strip() == "one ab fünf, zü"


def test_whisper_lists_hypotheses_for_a_long_recording(lab):
    long = np.tile(np.append(spoken("ab cad bc"), np.zeros(11 * RATE)), 4)
    part = write_manifest(lab.folder, "lengthy", ["ab"], [long])
    corpus = {"format": "audio-manifest", "splits": {"dev": part}}
    decode = {"beam": 3, "nbest": 2, "max_length": 2}
    run = lab.run(corpus, lab.model("whisper"), train=AS_IT_IS, decode=decode)
    [entries] = nbest_lists(run)
    assert len(entries) == 2 and len(entries[0][0].split()) > 1


def test_replies_are_listed_as_they_were_drawn(lab):
    decode = {"temperature": 1, "nbest": 3, "max_length": 4}
    for entries in nbest_lists(lab.run("chats", lab.model("gpt2"), train=AS_IT_IS, decode=decode)):
        assert len({text for text, *_ in entries}) == 3 and all(each[2] < 0 for each in entries)


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_a_ctc_model_takes_a_language_model_in_another_case(lab, unit):
    sections = {"train": AS_IT_IS, "language_model": {"unit": unit}, "tuning": FEW_TRIALS}
    sections |= {
        "text": {"case": "lower"},
        "decode": {"beam": 4, "nbest": 2, "alpha": 1, "beta": 0},
    }
    upper, lower = (
        nbest_lists(lab.run("speech", lab.model("wav2vec2", letters), **sections))
        for letters in ("DCBA", "dcba")
    )
    assert [[(text.lower(), *rest) for text, *rest in each] for each in upper] == lower
    assert all(each[0][1][1] < 0 for each in lower)


def test_a_ctc_ensemble_is_tuned_and_matches_letters_in_another_order_and_case(lab):
    model, inputs = lab.model("wav2vec2", "DCBA"), inputs_of(lab, "speech")
    common = {"language_model": {}, "tuning": FEW_TRIALS, "text": {"case": "lower"}}
    still = common | {"train": {"epochs": 1, "learning_rate": 1e-12}}
    same = common | {"train": AS_IT_IS, "model": replacing("*.feed_forward", size=0)}
    trained = together(lab, "speech", model, common | {"train": AS_IT_IS}, still, same)
    assert trained.search({}).weights.keys() == {"alpha", "beta"}
    examples = examples_of(trained, inputs)
    with torch.no_grad():
        found, alone = (m.frame_scores(examples) for m in (trained.model, trained.model.members[0]))
    np.testing.assert_allclose(np.exp(np.vstack(found)), np.exp(np.vstack(alone)), atol=0.05)


def test_a_classifiers_ensemble_matches_classes_by_name(lab):
    still = {"train": {"epochs": 1, "learning_rate": 1e-12}}
    trained = together(lab, "trees", lab.model("bert", ("2", "0", "1")), {"train": AS_IT_IS}, still)
    examples = examples_of(trained, TEXTS)
    found = [each.probabilities for each in trained.search({}).run(examples)]
    with torch.no_grad():
        alone = trained.model.members[0].class_probabilities(examples)
    np.testing.assert_allclose(found, alone, atol=1e-4)


@pytest.mark.parametrize(
    ("corpus", "model", "sections", "message"),
    [
        ("speech", ("wav2vec2", "ABCX"), {}, "different letters or classes"),
        ("trees", ("bert", ("bad", "good")), {}, "different letters or classes"),
        ("speech", ("whisper", "2"), ENGLISH, "differ in `language`"),
    ],
)
def test_members_with_other_units_are_refused(lab, corpus, model, sections, message):
    members = {"train": AS_IT_IS}, {"train": BRIEFLY, **sections}
    with pytest.raises(UserError, match=message):
        together(lab, corpus, lab.model(*model), *members).search({})


def test_a_corpus_of_test_sets_alone_needs_a_given_language_model_and_weights(lab):
    model, given = lab.model("wav2vec2", "dcba"), {"beam": 4, "alpha": 1, "beta": 0}
    whole = lab.run("speech", model, train=AS_IT_IS, language_model={}, decode=given)
    file = {"file": str(whole.model / "language-model" / ARPA_FILE)}
    splits = {"test": lab.corpora["speech"]["splits"]["dev"]}

    def run(**changes):
        plain = {"family": "huggingface", "corpus": "it", "pretrained": model, "train": AS_IT_IS}
        experiments = {"it": plain | {"language_model": file, "decode": given} | changes}
        experiments["both"] = {"corpus": "it", "models": ["it", "it"], "decode": given}
        corpora = {"it": {"format": "audio-manifest", "splits": splits}}
        config = {"corpora": corpora, "experiments": experiments}
        out, plan = run_in_process(lab.folder, config, ("decode",))
        return [out(each.decoded["test"]) / "hyp" for each in plan.pipelines.values()]

    assert [path.read_text("utf-8").splitlines() for path in run()] == [whole.lines("hyp")] * 2
    with pytest.raises(UserError, match="no split `train`"):
        run(language_model={})
    with pytest.raises(UserError, match="no split `dev`"):
        run(decode={"alpha": 1})


def test_a_language_model_is_not_dropped_for_want_of_weights(lab):
    sections = {"train": AS_IT_IS, "language_model": {}, "decode": {"lm_weight": 1}}
    run = lab.run("pairs", lab.model("t5"), ("package",), **sections)
    with pytest.raises(UserError, match="were never tuned"):
        seqmill.load(run.model).search({"lm_weight": None})


@pytest.mark.parametrize(
    ("kind", "sections", "message"),
    [
        ("t5", {"decode": {"nbest": 2}}, "needs a `beam` of 2 or more"),
        ("gpt2", {"decode": {"nbest": 2}}, "needs a `temperature`"),
        ("whisper", {"language_model": {"unit": "characters"}}, "needs a model of `words`"),
        ("whisper", {"decode": {"cutoff_top_n": 2}}, "has no meaning for Whisper"),
    ],
)
def test_what_a_search_cannot_do_is_refused(lab, kind, sections, message):
    corpus, model, _ = GENERATING[kind]
    with pytest.raises(UserError, match=message):
        lab.run(corpus, lab.model(*model), train=AS_IT_IS, **sections)
