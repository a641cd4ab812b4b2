import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.text.bpe import learn_bpe
from seqmill.data.text.settings import AlphabetSettings, BpeJob
from seqmill.data.views.alphabet import Characters, Pieces, learn_alphabet
from seqmill.search.replies.display import displayed
from tests.char_rnn.tiny import counting

TRAIN = {"parsed.train": [*map(Conversation, counting(30, seed=1)), Conversation(["rare: ø"])]}


@pytest.fixture(scope="module", params=["characters", "subwords"])
def vocabulary(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    if request.param == "characters":
        learn_alphabet(AlphabetSettings(), TRAIN, folder)
        return Characters(folder)
    learn_bpe(BpeJob(size=290, byte_fallback=True), TRAIN, folder)
    return Pieces(folder)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))
def test_all_of_unicode_is_spelled_and_comes_back(vocabulary, text):
    conversation = Conversation.from_input(text + "ø😀字")
    ids = vocabulary.encode(conversation).tolist()
    assert ids[: len(vocabulary.marker)] == vocabulary.marker
    assert ids.index(vocabulary.newline) == len(ids) - 1
    whole = vocabulary.decode(ids)
    assert whole.lstrip(" ") == conversation.transcript()
    assert all(whole.startswith(vocabulary.decode(ids[:end])) for end in range(len(ids)))


def test_common_characters_get_units_of_their_own(tmp_path):
    learn_alphabet(AlphabetSettings(), TRAIN, tmp_path)
    vocabulary = Characters(tmp_path)
    assert vocabulary.size == 114
    lengths = [len(vocabulary.encode(Conversation.from_input(each))) - 3 for each in "aê😀ø"]
    assert lengths == [1, 1, 1, 4]


def test_a_reply_is_shown_as_plain_text_however_it_arrives():
    text = " R&amp;D \x1b[2J&#27;a&nbsp;&#10;b&copy=1 &nosuch; &"
    assert displayed(text) == "R&D [2Ja b&copy=1 &nosuch; &"
    for end in range(len(text)):
        assert displayed(text).startswith(displayed(text[:end], is_whole=False))
