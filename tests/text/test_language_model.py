import gzip
import random
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.arpa import read_arpa
from seqmill.data.text.language_model import LanguageModel, build_language_model, has_flashlight
from seqmill.data.text.settings import LanguageModelJob
from seqmill.errors import UserError
from seqmill.files.archives import extract
from tests.sounds import mirrored

pytestmark = pytest.mark.usefixtures("with_and_without_flashlight")

ARPA = """A preamble that mentions \\data\\ in passing.
\\data\\
ngram 1 = 4
ngram 2 = 1
\\1-grams:
-1 <unk>
-99 <s> -0.5
-0.5 </s>
-0.25  a   0
\\2-grams:
-0.125 <s> a
\\end\\
"""
TRIGRAM = ARPA.replace("\\1-", "ngram 3 = 1\n\\1-").replace(
    "\\end", "\\3-grams:\n-0.1 <s> a a\n\\end"
)


@pytest.fixture
def build(tmp_path):
    def built(texts, text=(), **keys):
        job = LanguageModelJob(text=dict(text), language_model=keys)
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        build_language_model(job, {"parsed.train": [Utterance("u", each) for each in texts]}, out)
        return LanguageModel(out)

    return built


def probabilities(model, history):
    """Of each token that can follow the start and `history`, as search computes them."""
    tokens = [*model.vocabulary(), "</s>", "<unk>"]
    if not has_flashlight():
        ngrams = model.load_arpa()
        state = np.array([ngrams.start_state])
        for token in history:
            _, state = ngrams.score(state, ngrams.word_ids([token]))
        scores, _ = ngrams.score(state.repeat(len(tokens)), ngrams.word_ids(tokens))
        return dict(zip(tokens, 10**scores, strict=True))
    kenlm = model.load_kenlm(tokens)
    state = kenlm.start(False)
    for token in history:
        state, _ = kenlm.score(state, tokens.index(token if token in tokens else "<unk>"))
    return {token: 10 ** kenlm.score(state, index)[1] for index, token in enumerate(tokens)}


def zipf_texts(count):
    draw, words = random.Random(0), [f"w{rank}" for rank in range(300)]
    weights = [1 / (rank + 1) ** 1.3 for rank in range(300)]
    return [" ".join(draw.choices(words, weights, k=draw.randint(1, 8))) for _ in range(count)]


@pytest.mark.parametrize("texts", [zipf_texts(500), ["w1"], ["w1 <UNK> <s> w0", "w0 w0"]], ids=len)
@pytest.mark.parametrize("order, unit", [(2, "words"), (3, "words"), (5, "characters")])
def test_the_probabilities_sum_to_one(build, texts, order, unit):
    model = build(texts, order=order, unit=unit)
    for text in ("", "w0", "w1 w0", "w0 new", "new w0 w0", *texts[:5]):
        history = text.split() if unit == "words" else text.replace(" ", "\u2581")
        assert sum(probabilities(model, history).values()) == pytest.approx(1, abs=1e-5)


def test_probabilities_follow_the_formulas(build):
    found = probabilities(build(["a b", "a b", "c b"], order=2), ["a"])
    # a, c and </s> follow one word each and b two. Discounts of 0.5 and 1 free 2.5 of these 5.
    unigram_b, unigram_c = (2 - 1) / 5 + 0.5 / 5, (1 - 0.5) / 5 + 0.5 / 5
    assert found["b"] == pytest.approx((2 - 1) / 2 + 0.5 * unigram_b)
    assert found["c"] == pytest.approx(0.5 * unigram_c)


def test_discounts_are_estimated_from_the_counts_of_counts(build):
    # Of the bigrams, 8 occur once, 4 twice, 2 three times and 2 four times. So Y = 0.5.
    found = probabilities(build(list("abcdeeffggghhhh"), order=2), "")
    discounts = {1: 1 - 2 * 0.5 * 4 / 8, 2: 2 - 3 * 0.5 * 2 / 4, 4: 3 - 4 * 0.5 * 2 / 2}
    assert found["e"] - found["a"] == pytest.approx(
        (2 - discounts[2] - 1 + discounts[1]) / 15, 1e-4
    )
    assert found["h"] - found["a"] == pytest.approx(
        (4 - discounts[4] - 1 + discounts[1]) / 15, 1e-4
    )


def test_extra_text_is_normalised_like_the_transcripts(build, tmp_path):
    (tmp_path / "more").write_text("New, WORDS!\n", encoding="utf-8")
    text = {"case": "lower", "strip_punctuation": True}
    assert build(["A"], text, extra_text=[tmp_path / "more"]).vocabulary() == ["a", "new", "words"]


def test_a_users_arpa_may_be_compressed_and_loosely_written(build, tmp_path):
    (tmp_path / "lm").write_bytes(gzip.compress(ARPA.replace("\n", "\r\n").encode()))
    found = probabilities(build(["a"], file=tmp_path / "lm"), "")
    assert found == pytest.approx({"a": 10**-0.125, "</s>": 0.1, "<unk>": 10**-1.5})


def test_a_pruned_model_may_lack_the_end_of_an_ngram_and_the_unknown_word(build, tmp_path):
    pruned = TRIGRAM.replace("-1 <unk>", "-1 b").replace("a   0", "a -0.75")
    # KenLM adds the missing 2-gram to its hash table, which has room only if it is not tiny.
    more = "-2 <s> b\n-2 b b\n-2 b a\n-2 b </s>\n-2 <s> </s>\n"
    pruned = pruned.replace("2 = 1", "2 = 6").replace("-0.125", f"{more}-0.125")
    (tmp_path / "lm").write_text(pruned, encoding="utf-8")
    model = build(["a"], file=tmp_path / "lm")
    assert probabilities(model, ["a"])["a"] == pytest.approx(10**-0.1)
    assert probabilities(model, ["a", "a"])["b"] == pytest.approx(10**-1.75)
    assert np.log10(probabilities(model, ["b"])["<unk>"]) == pytest.approx(-100)


def test_a_binary_model_gives_its_words_and_the_same_probabilities(build):
    binary = Path(__file__).with_name("tiny.kenlm")  # ARPA above, as KenLM writes it in a trie.
    if not has_flashlight():
        with pytest.raises(UserError, match=r"tiny.kenlm: .* Python 3.11 or 3.12, .* ARPA file"):
            build(["a"], file=binary)
        return
    found = probabilities(build(["a"], file=binary), "")
    assert found == pytest.approx({"a": 10**-0.125, "</s>": 0.1, "<unk>": 10**-1.5})


@pytest.mark.parametrize(
    "content, message",
    [
        ("just text", "is no language model"),
        (ARPA.replace("-0.5 </s>", "oops </s>"), "line 8: found `oops </s>`"),
        (ARPA.removesuffix("\\end\\\n"), "cut short"),
        (ARPA.replace("<s> a", "<s> b"), "KenLM cannot load|`<s> b`, but no 1-gram `b`"),
        (ARPA.replace("-0.5 </s>", "-0.5 b"), "KenLM cannot load|no 1-gram `</s>`"),
        (TRIGRAM.replace("<s> a a", "a a a"), "KenLM cannot load|`a a a`, but no 2-gram"),
        (ARPA.replace(" a", " A"), "lacks 100.0% .* such as `a`. Set `text.case`"),
        ("mmap lm http://kheafield.com/code format version 5\n" + "\0" * 200, "KenLM"),
    ],
    ids=["text", "bad line", "cut", "unlisted word", "no end", "no context", "case", "bad binary"],
)
def test_an_unusable_model_is_explained(build, tmp_path, content, message):
    (tmp_path / "lm").write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        build(["a"], file=tmp_path / "lm")


def test_the_model_that_comes_with_an4(build, tmp_path):
    [path] = extract(mirrored("an4.tar.gz"), "an4/etc/an4.lm", tmp_path)
    assert read_arpa(path)[0] == [107, 1]
    assert probabilities(build(["YES"], file=path), ["YES"])["NO"] == pytest.approx(10**-2.0253)


UNIGRAMS = "\\1-grams:\n-99\t<s>\t-0.3\n-0.5\t</s>\n-0.4\tyes\t-0.2\n-0.6\tno\n"


@pytest.mark.parametrize(
    ("sizes", "more", "expected"),
    [
        ([4], "", -0.4),
        ([4, 0], "\\2-grams:\n", -0.4),
        ([4, 1], "\\2-grams:\n4e-08\t<s> yes\t-0.1\n", 0),
        ([4, 1], "\\2-grams:\n0.5\t<s> yes\n", "line 10: found `0.5"),
    ],
    ids=["unigrams", "an empty order", "rounded above 0", "no log probability"],
)
def test_models_that_kenlm_refuses_are_made_to_fit(tmp_path, sizes, more, expected):
    counts = "".join(f"ngram {length}={size}\n" for length, size in enumerate(sizes, 1))
    (source := tmp_path / "given").write_text(
        f"\\data\\\n{counts}{UNIGRAMS}{more}\\end\\\n", "utf-8"
    )
    job = LanguageModelJob(language_model={"file": str(source)})
    (out := tmp_path / "out").mkdir()
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            build_language_model(job, {"parsed.train": []}, out)
        return
    build_language_model(job, {"parsed.train": []}, out)
    assert probabilities(LanguageModel(out), [])["yes"] == pytest.approx(10**expected)
