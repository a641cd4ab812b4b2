"""The Transformer's search with an n-gram model of words."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import seqmill
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.text.bpe import END, UNKNOWN, Subwords, learn_bpe
from seqmill.data.text.language_model import LanguageModel, build_language_model
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import BpeJob, LanguageModelJob
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.families.transformer import TransformerSettings
from seqmill.search.fusion import NATS_PER_UNKNOWN_CHARACTER, WordModel
from seqmill.search.stepwise import StepwiseSearch
from tests.gpu.pretend import GPU, pretend_gpu
from tests.tiny import number_pairs
from tests.transformer.plain_search import hypotheses_of, next_words

TARGETS = [target for _, target in number_pairs(50, seed=0)]
BINARY = Path(__file__).parents[1] / "text/tiny.kenlm"


def language_model(folder, targets, **settings):
    folder.mkdir(exist_ok=True)
    job = LanguageModelJob(language_model=settings, side="target")
    build_language_model(job, {"parsed.train": [Pair("x", each) for each in targets]}, folder)
    return folder


@pytest.fixture(scope="module")
def trigram(tmp_path_factory):
    return language_model(
        tmp_path_factory.mktemp("lm"), [*TARGETS, "zwölf 十二", "it's well known"]
    )


def sentence_scorer(folder):
    """Word by word, in nats, with the cost of spelling unknown words."""
    ngrams, known = LanguageModel(folder).load_arpa(), LanguageModel(folder).vocabulary()

    def score(text):
        state, total = np.array([ngrams.start_state]), 0
        for word in [*text.split(), "</s>"]:
            found, state = ngrams.score(state, ngrams.word_ids([word]))
            total += found[0] * math.log(10)
        unknown = "".join(word for word in text.split() if word not in known)
        return total - NATS_PER_UNKNOWN_CHARACTER * len(unknown)

    return score


def step_scores(model, tokens):
    histories = [model.start]
    for token in tokens:
        histories += model.advance(histories[-1:], [token])
    return model.next_scores(histories)[range(len(histories)), [*tokens, END]]


def test_the_steps_of_any_tokens_sum_to_the_score_of_their_text(trigram, tmp_path):
    pairs = [Pair("", target) for target in TARGETS]
    learn_bpe(BpeJob(size=290, byte_fallback=True), {"parsed.train": pairs}, tmp_path)
    subwords, expected = Subwords(tmp_path), sentence_scorer(trigram)
    model = WordModel(trigram, subwords.spellings(), END, Normalization())
    texts = ["", "drei", "zwölf 十二 eins", "zwei zw elf dreizehn 十 vier", "einseins ."]
    random = np.random.default_rng(0)
    drawn = random.choice([2 + 10, 2 + 32, *range(258, 290)], (20, 7))  # The bytes are white space.
    for tokens in [*(subwords.encode(text)[:-1].tolist() for text in texts), *drawn.tolist()]:
        score = expected(subwords.decode(tokens))
        assert step_scores(model, tokens).sum() == pytest.approx(score, rel=1e-5)
        assert model.total(tokens) == pytest.approx(score)


def test_an_unfinished_word_costs_as_much_as_the_likeliest_that_it_may_become(trigram):
    model = WordModel(trigram, ["</s>", " z", "w", "ö", "x"], END, Normalization())
    ngrams = LanguageModel(trigram).load_arpa()
    words = ["zehn", "zwei", "zwölf", "<unk>"]
    ten, two, twelve, unknown = ngrams.score_words([0] * 4, words)[0] * math.log(10)
    expected = [max(ten, two), two, twelve, unknown - 4 * NATS_PER_UNKNOWN_CHARACTER]
    assert step_scores(model, [1, 2, 3, 4]).cumsum()[:4] == pytest.approx(expected, rel=1e-5)


def test_words_are_scored_as_the_models_own_text_was_normalised(trigram):
    pieces = ["</s>", " It", "'s", " Well", "-", "known", " ...", " Fu", "\u0308nf"]
    model = WordModel(trigram, pieces, END, Normalization(case="lower", strip_punctuation=True))
    expected = sentence_scorer(trigram)("it's well known fünf")
    assert step_scores(model, range(1, 9)).sum() == pytest.approx(expected, rel=1e-5)


def test_a_binary_model_gives_its_scores(tmp_path):
    pytest.importorskip("flashlight")  # Without it, the `language-model` job refuses the file.
    folder = language_model(tmp_path, ["a"], file=BINARY)
    model = WordModel(folder, ["</s>", " a", "b"], END, Normalization())
    expected = (-0.125 - 0.25 - 1 - 0.5) * math.log(10) - 2 * NATS_PER_UNKNOWN_CHARACTER
    assert step_scores(model, [1, 1, 1, 2]).sum() == pytest.approx(expected)


def test_a_model_of_other_text_is_refused_in_the_terms_of_translation(trigram, tmp_path):
    with pytest.raises(UserError, match=r"translations' words, such as `Eins`\. Give a model of"):
        language_model(tmp_path, ["Eins"], file=trigram / "model.arpa")


@pytest.fixture
def search_with(build, assets, trigram):
    model = build(layers=1, tie_embeddings=False).eval()
    model.output_table.data[END] *= 3  # So that hypotheses end at various lengths.

    def search_with(**decode):
        settings = TransformerSettings(decode={"max_length_ratio": 0.7, **decode})
        return StepwiseSearch(model, settings, assets | {"language-model": trigram})

    return search_with


def test_a_wide_beam_finds_the_best_of_all_outputs(search_with, trigram):
    search = search_with(beam=1500, lm_weight=0.5, length_penalty=1.5)
    model, source, of_text = search.model, np.array([7, 9, END]), sentence_scorer(trigram)
    words = [word for word in range(40) if word not in (END, UNKNOWN)]
    outputs = [[*each] for length in range(3) for each in product(words, repeat=length)]
    batch = model.collate([{"source": source, "target": np.array([*o, END])} for o in outputs])
    with torch.no_grad():
        plain = batch.target.pad(model.label_scores(model.encode(batch.source), batch.target))
    totals = plain.sum(1).numpy() + [0.5 * of_text(model.words.target.decode(o)) for o in outputs]
    best = np.argsort(-totals / [(len(each) + 1) ** 1.5 for each in outputs])[:20]
    [found] = hypotheses_of(search, [{"source": source}])
    assert found[:20] == [(outputs[index], pytest.approx(totals[index])) for index in best]


@pytest.mark.parametrize("decode", [{"beam": 3}, {"sampling": True}])
def test_no_output_depends_on_its_batch_and_weight_0_is_the_plain_search(
    search_with, examples, decode
):
    def texts(**more):
        outputs = search_with(nbest=3, **decode, **more).run(examples)
        return [[entry.text for entry in output.nbest_entries] for output in outputs]

    assert texts(lm_weight=0.3, batch_tokens=1) == texts(lm_weight=0.3) != texts()
    assert texts(lm_weight=0) == texts()


def test_a_gpu_finds_the_same_outputs(search_with, examples):
    search = search_with(beam=2, lm_weight=0.3)
    expected = [output.text for output in search.run(examples)]
    with pretend_gpu():
        search.model.to(GPU)
        assert [
            output.text for output in search_with(beam=2, lm_weight=0.3).run(examples)
        ] == expected


def test_the_features_of_an_nbest_entry_add_up_to_its_score(search_with, examples, trigram):
    search, of_text = search_with(beam=2, nbest=2, lm_weight=0.3), sentence_scorer(trigram)
    source = examples[0]["source"]
    [output], [found] = search.run(examples[:1]), hypotheses_of(search, examples[:1])
    for (text, features, score), (tokens, _) in zip(output.nbest_entries, found, strict=True):
        steps = enumerate([*tokens, END])
        own = sum(next_words(search.model, source, tokens[:n])[word].item() for n, word in steps)
        assert features == pytest.approx(
            {"log_probability": own, "language_model": of_text(text)}, abs=1e-4
        )
        assert score == pytest.approx((own + 0.3 * of_text(text)) / (len(tokens) + 1))


def test_a_language_model_is_tuned_packaged_and_changed_without_training(finished):
    def tuned(name):
        return json.loads(finished.read(f"results/experiments/{name}/model/tuning/tuned.json"))

    def outputs(name="base"):
        return finished.read(f"results/experiments/{name}/dev.hyp").splitlines()

    plain, plain_bleu = outputs(), finished.scores()["dev"]["bleu"]["value"]
    finished.base.update(language_model={}, tuning={"lm_weights": [0.2, 50]})
    finished.config["experiments"]["twice"] = {"models": ["base", "base"]}
    assert "train" not in finished.run()
    assert [trial["lm_weight"] for trial in tuned("base")["trials"]] == [0.2, 50]
    assert tuned("base")["lm_weight"] == tuned("twice")["lm_weight"] == 0.2
    assert finished.scores()["dev"]["bleu"]["value"] != plain_bleu
    assert len(list(finished.results.glob("store/prepare/*/out/tuned.json"))) == 2, "one for each"
    assert outputs("twice") == outputs() != plain

    sources = finished.read("data/dev.en")
    model = seqmill.load(finished.results / "experiments/base/model")
    assert model.predict(sources.splitlines()) == outputs()
    assert model.predict(sources.splitlines(), lm_weight=0) == plain
    assert finished.command("predict", "base", stdin=sources).splitlines() == outputs()


def test_no_change_of_language_model_retrains_even_with_selection_by_bleu(cheap):
    def training(**sections):
        config = cheap.config | {"experiments": {"base": cheap.base | sections}}
        with cheap.entered():
            return Plan(config, cheap.results).pipelines["base"].weights.address

    cheap.base["train"] = {"select_by": "bleu"}
    assert training() == training(language_model={})
    assert training() == training(language_model={"order": 4}, decode={"lm_weight": 0.1})
    with pytest.raises(UserError, match=r"`decode\.lm_weight` needs a `language_model`"):
        training(decode={"lm_weight": 0.1})
    with pytest.raises(UserError, match="needs a model of `words`"):
        training(language_model={"unit": "characters"})
