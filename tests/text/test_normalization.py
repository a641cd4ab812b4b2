import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError

TEXT = " Uh, it\u2019s\t[NOISE] 'Cafe\u0301' well-known! "
EVERYTHING = Normalization(case="lower", strip_punctuation=True, drop_words=["uh", "[noise]"])


@pytest.mark.parametrize(
    "normalization, expected",
    [
        (Normalization(), "Uh, it\u2019s [NOISE] 'Café' well-known!"),
        (Normalization(case="upper"), "UH, IT\u2019S [NOISE] 'CAFÉ' WELL-KNOWN!"),
        (EVERYTHING, "it's café well known"),
    ],
)
def test_normalization(normalization, expected):
    assert normalization.apply(TEXT) == expected


@given(st.text("uhUH'\u2019-, e\u0301ß[]"))
def test_normalised_output_is_not_changed_again(text):
    once = EVERYTHING.apply(text)
    assert EVERYTHING.apply(once) == once


def test_the_dotted_capital_i_becomes_a_plain_i_and_turkish_has_its_own_pairs():
    assert Normalization(case="lower").apply("İzmir I\u0307z Işık") == "izmir iz işık"
    assert (
        Normalization(case="lower", language="tr").apply("İzmir I\u0307z Işık") == "izmir iz ışık"
    )
    assert Normalization(case="upper", language="az-AZ").apply("iki ışıq") == "İKİ IŞIQ"


def test_turkish_is_refused_where_case_would_misspell_it():
    def check(transcript, **text):
        Normalization(case="lower", **text).check_casing([Utterance("a", transcript)])

    with pytest.raises(UserError, match="`language: tr`"):
        check("Işık")
    check("Işık", language="tr")
    check("ışık")
    check("I went to İzmir." + "I stayed. " * 20)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Ինչո՞ւ", "ինչու"),
        ('צ׳יפס צה״ל צה"ל', "צ'יפס צהל צהל"),
        ("Col·legi · a·b", "col·legi a b"),
        ("yes [Noise], no [laughs]", "yes no laughs"),
        ("你好[noise]世界", "你好 世界"),
    ],
)
def test_punctuation_neither_cuts_a_word_nor_hides_a_marker(written, expected):
    assert EVERYTHING.apply(written) == expected
