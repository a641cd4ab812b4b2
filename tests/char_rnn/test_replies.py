from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import seqmill
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.errors import UserError
from seqmill.search.replies.sampled_beam import SampledBeam
from seqmill.search.replies.sampling import Sampler
from tests.char_rnn.tiny import NUMBERS, following


@pytest.fixture(scope="module")
def trained(counter):
    return seqmill.load(counter.model)


@pytest.fixture
def prompt(trained):
    return trained.model.vocabulary.encode(Conversation.from_input(["one", "two"]))


@pytest.fixture
def unit_after(trained, prompt):
    """The distribution of the unit that follows these in a reply."""

    @torch.inference_mode()
    def probabilities(*units, **decode):
        seen, rest = [], list(units)

        def advance(rows):
            seen.append(rows[0])
            beam.is_done = not rest
            return [0], [rest.pop(0)] if rest else []

        beam = SimpleNamespace(tails=[[]], advance=advance)
        list(trained.search(decode).grow([prompt], [beam], {}))
        return seen[-1]

    return probabilities


def test_relevance_gives_a_distribution_that_no_temperature_gives(unit_after):
    def order(**decode):
        return np.argsort(unit_after(**decode)).tolist()

    assert order(temperature=0.5) == order(temperature=1 / 0.6) == order()
    assert order(relevance=0.4) != order(), "and no temperature changes the order"


@torch.inference_mode()
def test_relevance_divides_by_a_model_that_knows_the_current_line_alone(
    trained, prompt, unit_after
):
    model, vocabulary = trained.model, trained.model.vocabulary
    context = model.step_scorer([{"tokens": prompt}]).state
    start = [vocabulary.newline, *vocabulary.marker]
    line = vocabulary.encode(Conversation.from_input("f")).tolist()[:-1]
    more = [*line[len(vocabulary.marker) :], vocabulary.newline, *line]
    found = unit_after(*more, relevance=0.4, temperature=2)

    def after(tokens, state):
        return model.predict(torch.tensor(tokens)[:, None], state)[0][-1, 0].double().softmax(0)

    expected = (after(start + more, context) / after([start[0], *line], None) ** 0.4) ** 0.5
    expected[vocabulary.unsaid] = 0
    np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-4)


def test_temperature_and_top_n(trained, unit_after):
    plain = unit_after()
    assert plain[trained.model.vocabulary.unsaid] == 0
    np.testing.assert_allclose(unit_after(temperature=0.5), plain**2 / (plain**2).sum())
    top = np.where(plain >= np.sort(plain)[-3], plain, 0)
    np.testing.assert_allclose(unit_after(top_n=3), top / top.sum())
    np.testing.assert_allclose(unit_after(top_n=999), plain)
    assert unit_after(temperature=0.001).max() == 1


def outcomes(width, *steps, trials=3000):
    """How often each set of hypotheses is left after these distributions. Unit 9 is the newline."""
    random, counts = np.random.default_rng(0), Counter()
    for _ in range(trials):
        beam = SampledBeam(width, 9, 100, random)
        for rows in steps:
            beam.advance(np.array([rows[tail[0] if tail else 0] for tail in beam.tails]))
        counts[" ".join(sorted("".join(map(str, beam.settled + t)) for t in beam.tails))] += 1
    return {outcome: count / trials for outcome, count in counts.items()}


def test_a_beam_of_one_is_plain_sampling_and_a_wider_one_draws_without_replacement():
    step = [[0.6, 0.3, 0.1, 0]]
    assert outcomes(1, step) == pytest.approx({"0": 0.6, "1": 0.3, "2": 0.1}, abs=0.025)
    pairs = {"0 1": 0.18 / 0.4 + 0.18 / 0.7, "0 2": 0.06 / 0.4 + 0.06 / 0.9}
    pairs["1 2"] = 0.03 / 0.7 + 0.03 / 0.9
    assert outcomes(2, step) == pytest.approx(pairs, abs=0.025)
    assert outcomes(9, step, trials=5) == {"0 1 2": 1}


def test_a_candidate_challenges_the_lighter_slot_more_often():
    # Half the time 00 (0.4) and 01 (0.1) fill the beam, and 10 (0.5) takes either slot at 1 : 4.
    # Otherwise 10 and one of them fill it, and only 00 can then push out 01, at 5 : 1.
    found = outcomes(2, [[0.5, 0.5]], [[0.8, 0.2], [1, 0]])
    kept_01 = 0.5 * 0.2 + 0.5 * 0.2 / 6
    assert found == pytest.approx({"00 10": 1 - kept_01, "01 10": kept_01}, abs=0.02)


def test_the_model_has_learned_to_reply(trained):
    assert trained.predict(NUMBERS, temperature=0.3) == list(map(following, NUMBERS))
    assert trained.predict([["one", "two", "três"]], beam=1, top_n=1) == ["four"]
    with pytest.raises(UserError, match="a string, or a list"):
        trained.predict([3])


def test_replies_depend_on_the_seed_and_not_on_the_batch(trained):
    wild = {"temperature": 3, "max_length": 12, "beam": 3, "relevance": 0.2}
    replies = trained.predict(NUMBERS, **wild)
    assert replies == trained.predict(NUMBERS, batch_tokens=1, **wild)
    assert replies != trained.predict(NUMBERS, seed=2, **wild)
    assert max(map(len, trained.predict(NUMBERS, **wild | {"temperature": 99}))) in range(9, 13)


@torch.inference_mode()
def test_an_nbest_list_holds_draws_with_their_log_probabilities(trained):
    model, turns = trained.model, [["one"], ["two", "três"], ["six"]]
    examples = [
        {"tokens": model.vocabulary.encode(Conversation.from_input(each))} for each in turns
    ]

    def replies(**decode):
        settings = trained.folder.settings({"beam": 1, "temperature": 1.5, **decode})
        return list(Sampler(model, settings, {}).run(examples))

    def texts(outputs):
        return [[entry.text for entry in output.nbest_entries] for output in outputs]

    def log_probability(turns):
        tokens = model.vocabulary.encode(Conversation.from_input(turns)).tolist()
        return -model(torch.tensor([model.vocabulary.newline] * 2 + tokens)[:, None]).total.item()

    listed = replies(nbest=6, max_length=9)
    assert [each[0] for each in texts(listed)] == [each.text for each in replies(max_length=9)]
    assert all(len(each) == 6 and len(set(each)) > 1 for each in texts(listed))
    assert texts(listed) == texts(replies(nbest=6, max_length=9, batch_tokens=1))
    for said, reply in zip(turns, replies(nbest=2, temperature=0.1), strict=True):
        for text, features, score in reply.nbest_entries:
            assert text == following(said[-1]) and features == {"log_probability": score}
            # The `> ` that starts the reply does not count.
            expected = log_probability([*said, text]) - log_probability(said)
            whole = {"tokens": model.vocabulary.encode(Conversation.from_input([*said, text]))}
            start = len(model.vocabulary.encode(Conversation.from_input(said)))
            expected -= model.token_scores([whole])[0][start : start + 2].sum()
            assert score == pytest.approx(expected, abs=1e-4)


@torch.inference_mode()
def test_decoding_reads_a_conversation_once_and_relevance_adds_no_pass(trained, monkeypatch):
    tokens = trained.model.vocabulary.encode(Conversation(NUMBERS * 4))
    predict, shapes = trained.model.predict, []
    monkeypatch.setattr(
        trained.model, "predict", lambda *given: shapes.append(given[0].shape) or predict(*given)
    )
    list(trained.search({"beam": 1, "max_length": 1, "relevance": 0.1}).run([{"tokens": tokens}]))
    start, prompt, *steps, rest = shapes
    assert start == (1, 1) and prompt[0] + rest[0] == len(tokens)
    assert steps == [(1, 2)] * len("\n> ")
