import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.text.normalization import Normalization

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


def test_turkish_without_its_language_is_warned_of():
    assert "`language: tr`" in Normalization(case="lower").casing_warning(["İzmir Işık"])
    assert not Normalization(case="lower", language="tr").casing_warning(["İzmir Işık"])
    assert not Normalization(case="lower").casing_warning(["I went to İzmir.", "I stayed. " * 20])
