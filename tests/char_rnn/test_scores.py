import json
import math
import random

import numpy as np
import pytest
import torch

import seqmill
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.text.kneser_ney import CharacterModel, estimate_arpa
from seqmill.scoring.dialogue import distinct_n
from tests.char_rnn.tiny import counting


def test_the_character_baseline_gives_what_kenlm_computes(tmp_path):
    pytest.importorskip("flashlight")
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    draw = random.Random(0)
    texts = ["".join(draw.choices("abcdé", [9, 5, 3, 2, 1], k=n % 30)) for n in range(200)]
    train, held_out = texts[:180], [*texts[180:], "a?b!", ""]
    estimate_arpa(train, 5, tmp_path / "arpa")
    tokens = [*"abcdé?!", "</s>"]
    kenlm = KenLM(str(tmp_path / "arpa"), Dictionary(tokens))

    def bits(text):
        state, total = kenlm.start(False), 0
        for token in [*text, "</s>"]:
            state, score = kenlm.score(state, tokens.index(token))
            total -= score / math.log10(2)
        return total

    found = CharacterModel.estimate(train, 5).bits(held_out)
    np.testing.assert_allclose(found, list(map(bits, held_out)), rtol=1e-4)


def test_the_unigram_costs_the_entropy():
    model = CharacterModel.estimate(["aaaabbc"] * 1000, 1)  # With the end: 1/2, 1/4, 1/8, 1/8.
    np.testing.assert_allclose(model.bits(["a", "bc"]), [1 + 3, 2 + 3 + 3], atol=0.01)


def test_distinct_n():
    replies = ["I do not know", "i do", ""]
    assert [distinct_n(replies, n) for n in (1, 2, 5)] == [100 * 4 / 6, 100 * 3 / 4, 0]


@torch.inference_mode()
def test_bits_are_per_character_of_the_whole_transcripts(counter):
    model, nats, characters = seqmill.load(counter.model).model, 0, 0
    for turns in counting(8, seed=2):
        ids = [model.vocabulary.newline] * 2 + model.vocabulary.encode(Conversation(turns)).tolist()
        tokens = torch.tensor(ids)[:, None]
        nats += (model(tokens).total - model(tokens[:2]).total).item()
        characters += sum(len(turn) + 3 for turn in turns) + 1

    scores = json.loads((counter.scored / "scores.json").read_bytes())
    score, baselines = scores["bits_per_char"], scores["bits_per_char"]["baselines"]
    assert score["value"] == pytest.approx(nats / math.log(2) / characters, rel=1e-4)
    assert score["low"] < score["value"] < score["high"] < 1 < baselines["unigram"]
    saved = baselines["Kneser-Ney 5-gram"] - score["value"]
    assert scores["bits_saved"]["value"] == pytest.approx(saved)
    assert 0 < scores["distinct_1"]["value"] < 100


def test_each_sample_stands_below_the_turns_that_it_answers(counter):
    samples = (counter.decoded / "samples.txt").read_text("utf-8").split("\n\n")[:-1]
    right = 0
    for sample, turns in zip(samples, counting(8, seed=2), strict=True):
        *_, prompt, reply = sample.split("\n")
        assert prompt == f"> {turns[len(turns) // 2 - 1]}"
        right += reply == f"model: {turns[len(turns) // 2]}"
    assert right >= 6
