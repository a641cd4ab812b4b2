from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.text.bpe import END, UNKNOWN
from seqmill.families.transformer import TransformerSettings
from seqmill.models.heads.shortlist import Shortlist, words_at
from seqmill.search.beam import top_words
from seqmill.search.stepwise import StepwiseSearch
from tests.transformer.plain_search import hypotheses_of, next_words

OUTPUTS = [
    {},
    {"output": "hmm"},
    {"output": "hmm", "hmm": {"top_k": 2, "previous_word": 2}},
    {"output": "hmm", "hmm": {"source_word": True}, "rotary": True, "rotary_base": 10},
]


@pytest.fixture
def translator(build, assets):
    def translator(model=None, **decode):
        model = build(tie_embeddings=False, **(model or {})).eval()
        model.output_table.data[END] *= 3  # So that hypotheses end at various lengths.
        settings = TransformerSettings(decode={"max_length_ratio": 0.7, **decode})
        return StepwiseSearch(model, settings, assets)

    return translator


def plain_beam_search(model, source, beam, limit, length_penalty):
    hypotheses = [((), 0.0)]
    while any(END not in tokens for tokens, _ in hypotheses):
        candidates = [(tokens, total) for tokens, total in hypotheses if END in tokens]
        for tokens, total in hypotheses:
            if END not in tokens:
                candidates += [
                    ((*tokens, word), total + score)
                    for word, score in enumerate(next_words(model, source, tokens).tolist())
                    if word != UNKNOWN and (word == END or len(tokens) < limit)
                ]
        candidates.sort(key=lambda each: -each[1] / len(each[0]) ** length_penalty)
        hypotheses = candidates[:beam]
    return [(list(tokens[:-1]), pytest.approx(total)) for tokens, total in hypotheses]


@pytest.mark.parametrize("model", OUTPUTS)
@pytest.mark.parametrize(("beam", "length_penalty"), [(1, 1.0), (3, 1.0), (4, 0.0)])
def test_batched_search_equals_a_plain_search_of_each_sentence(
    translator, examples, model, beam, length_penalty
):
    search = translator(model, beam=beam, length_penalty=length_penalty)
    for example, found in zip(examples, hypotheses_of(search, examples), strict=True):
        limit = np.ceil(0.7 * (len(example["source"]) - 1) - 1e-6)
        plain = plain_beam_search(search.model, example["source"], beam, limit, length_penalty)
        assert found == plain


@pytest.mark.parametrize("model", OUTPUTS[:2])
@pytest.mark.parametrize("decode", [{"beam": 60, "nbest": 60}, {"sampling": True, "nbest": 3}])
def test_batches_of_one_give_the_same_output(translator, examples, model, decode):
    def texts(batch_tokens):
        outputs = translator(model, batch_tokens=batch_tokens, **decode).run(examples)
        return [[entry.text for entry in output.nbest_entries] for output in outputs]

    assert texts(1) == texts(1000)


def test_an_empty_line_is_translated_as_an_empty_line(translator, examples):
    outputs = translator({"output": "hmm"}, alignments=True).run([{"source": np.array([END])}])
    assert [(output.text, output.alignment) for output in outputs] == [("", "")]


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, None), (0.5, 3)])
def test_samples_follow_the_models_distribution(translator, temperature, top_k):
    search = translator(sampling=True, nbest=4000, temperature=temperature, top_k=top_k)
    source = np.array([7, END])
    (found,) = hypotheses_of(search, [{"source": source}])
    counts = Counter([*tokens, END][0] for tokens, _ in found)
    scores = next_words(search.model, source, [])
    scores[UNKNOWN] = -torch.inf
    if top_k:
        scores[scores < scores.topk(top_k).values[-1]] = -torch.inf
    expected = (scores / temperature).softmax(0).tolist()
    assert [counts[word] / 4000 for word in range(40)] == pytest.approx(expected, abs=0.025)


def test_another_seed_draws_other_samples(translator, examples):
    first, second = (
        [o.text for o in translator(sampling=True, seed=s).run(examples)] for s in (1, 2)
    )
    assert first != second


def test_search_halves_a_batch_that_does_not_fit(translator, examples, monkeypatch):
    search = translator()
    expected, whole = [output.text for output in search.run(examples)], search.search

    def at_most_two(batch, numbers):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return whole(batch, numbers)

    monkeypatch.setattr(search, "search", at_most_two)
    assert [output.text for output in search.run(examples)] == expected


@given(st.integers(5, 3000), st.integers(1, 5), st.integers(0, 99))
def test_top_words_equals_topk(words, count, seed):
    scores = torch.randn(2, 3, words, generator=torch.Generator().manual_seed(seed))
    scores[0, 0, -1] = 9
    torch.testing.assert_close(tuple(top_words(scores, count)), tuple(scores.topk(count)))


@pytest.mark.parametrize("words", [2048, 2001])
@pytest.mark.parametrize("count", [1, 5])
def test_a_shortlist_has_the_best_words_and_the_special_ones(words, count):
    torch.manual_seed(0)
    table, states = torch.randn(words, 8), torch.randn(70, 8)
    table[-1] *= 3  # Often the best word, and next to the filler.
    scores, blocks = Shortlist(table, count).of(states)
    plain = (states @ table.T).log_softmax(1)
    torch.testing.assert_close(scores[:, :2], plain[:, [END, UNKNOWN]])
    scores[:, UNKNOWN] = plain[:, UNKNOWN] = -torch.inf
    best, columns = scores.topk(count)
    found = words_at(blocks, torch.arange(70)[:, None], columns)
    torch.testing.assert_close((best, found), tuple(plain.topk(count)))


@pytest.mark.parametrize("logit", [-200, 200])
def test_there_is_no_shortlist_where_exp_would_leave_its_range(logit):
    assert Shortlist(torch.full((2048, 1), float(logit)), 5).of(torch.ones(70, 1)) is None


def test_the_fast_paths_of_a_large_search_change_nothing(translator, examples, monkeypatch):
    plain = hypotheses_of(translator(beam=2), examples)
    small = {"WORDS_PER_BLOCK": 2, "WORDS_PER_TILE": 6, "FEWEST_ROWS": 5}
    for name, value in small.items():
        monkeypatch.setattr(f"seqmill.models.heads.shortlist.{name}", value)
    monkeypatch.setattr("seqmill.search.stepwise.MANY_TOKENS", 1)
    search = translator(beam=2)
    listed, of = [], Shortlist.of
    monkeypatch.setattr(Shortlist, "of", lambda *given: listed.append(of(*given)) or listed[-1])
    expected = [[(tokens, pytest.approx(total)) for tokens, total in each] for each in plain]
    assert hypotheses_of(search, examples) == expected
    assert any(listed)
    assert all(weight.is_contiguous() for weight in search.model.parameters())
