import re
import string
from collections import Counter

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.text.bpe import END, UNKNOWN, Subwords, learn_bpe
from seqmill.data.text.bpe_dropout import BpeDropout
from seqmill.data.text.settings import BpeJob
from seqmill.errors import UserError

THREE_LINES = [Pair("a dog runs…", "ein Hund läuft"), Pair("½ a cat", "Katze"), Pair("ﬁn", "Ende")]


def learn(folder, pairs, **settings):
    learn_bpe(BpeJob(**settings), {"parsed.train": pairs}, folder)
    return Subwords(folder)


@pytest.mark.parametrize(
    ("pairs", "size", "bound"),
    [(THREE_LINES, 8000, "at most"), ([Pair(*[string.ascii_lowercase] * 2)], 10, "at least")],
)
def test_an_impossible_size_is_named_with_a_bound_that_works(tmp_path, pairs, size, bound):
    with pytest.raises(UserError, match=f"`bpe.size` is {size}, but .*{bound}") as refusal:
        learn(tmp_path, pairs, size=size)
    usable = int(re.search(rf"{bound} (\d+)", str(refusal.value))[1])
    assert len(learn(tmp_path, pairs, size=usable)) == usable
    with pytest.raises(UserError):
        learn(tmp_path, pairs, size=usable + (1 if bound == "at most" else -1))


def test_text_comes_back_unnormalised(tmp_path):
    subwords = learn(tmp_path, THREE_LINES, size=40)
    assert subwords.decode(subwords.encode(" ﬁn  ½ läuft…").tolist()) == "ﬁn ½ läuft…"


def test_a_side_can_have_its_own_vocabulary(tmp_path):
    subwords = learn(tmp_path, THREE_LINES, size=22, sides=["source"])
    assert UNKNOWN in subwords.encode("Hund")
    assert UNKNOWN not in subwords.encode("dog")


def test_a_huge_word_does_not_abort_sentencepiece(tmp_path):
    assert len(learn(tmp_path, [Pair("ab" * 40_000, "c")], size=8)) == 8


@pytest.fixture(scope="module")
def with_bytes(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("bpe"), THREE_LINES, size=300, byte_fallback=True)


@given(st.text("adogcat äß猫 \u2028\t"))
def test_remembering_words_equals_sentencepiece_on_the_whole_line(with_bytes, text):
    plain = with_bytes.processor.encode(" ".join(text.split()))
    assert with_bytes.encode(text).tolist() == [*plain, END]


def test_output_is_one_line_whatever_bytes_the_model_chooses(with_bytes):
    ids = [with_bytes.processor.piece_to_id(piece) for piece in ("a", "<0x0A>", "<0x0D>", "a")]
    assert with_bytes.decode(ids) == "a a"


def test_learning_again_gives_the_same_bytes(tmp_path):
    first, second = (learn(tmp_path, THREE_LINES, size=40).processor for _ in range(2))
    assert first.serialized_model_proto() == second.serialized_model_proto()


def test_words_count_as_often_as_they_occur(tmp_path):
    subwords = learn(tmp_path, [Pair("ab cd cd cd", "cd")], size=8)
    assert subwords.pieces([2]) in (["cd"], ["▁c"])


@given(st.text("adogcat äß猫 <s>▁"), st.sampled_from([1e-9, 0.3, 0.9]))
def test_bpe_dropout_keeps_the_text_and_without_a_skip_the_subwords(with_bytes, text, proportion):
    ids = with_bytes.encode(text)
    sampled = BpeDropout(with_bytes, proportion).sample(ids, np.random.default_rng(0)).tolist()
    assert with_bytes.decode(sampled) == with_bytes.decode(ids.tolist())
    assert sampled[-1] == END
    if proportion < 0.1:
        assert sampled == ids.tolist()


def test_bpe_dropout_has_sentencepieces_distribution(tmp_path):
    subwords = learn(tmp_path, [Pair("banana band ana nab", "bandana an")], size=22)
    text, draws = "banana nab", 20_000
    dropout, random = BpeDropout(subwords, 0.2), np.random.default_rng(0)
    ours = Counter(tuple(dropout.sample(subwords.encode(text), random)[:-1]) for _ in range(draws))
    sentencepiece.set_random_generator_seed(0)
    sampled = subwords.processor.encode(
        [text] * draws, enable_sampling=True, alpha=0.2, num_threads=1
    )
    theirs = Counter(map(tuple, sampled))
    assert len(ours) > 30
    assert (ours - theirs).total() / draws < 0.05  # The total variation distance.
