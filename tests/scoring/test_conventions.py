"""Fair scores for outputs in another style or typography than their references."""

import json

import pytest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.families.speech import SpeechFamily, SpeechSettings
from seqmill.scoring.dialogue import distinct_n
from seqmill.scoring.nist import stm_line
from tests.project import command

HEARD = ["No.", "56.05", "The colour isn't grey, Mr. Ray!"]
SAID = ["NO", "FIFTY SIX POINT OH FIVE", "THE COLOR IS NOT GRAY MISTER RAY"]
BASIC, ENGLISH = "--normalizer=whisper-basic", "--normalizer=whisper-english"


@pytest.fixture
def score(tmp_path):
    def with_files(heard, said, *options):
        for name, lines in (("hyp", heard), ("ref", said)):
            (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        files = tmp_path / "hyp", tmp_path / "ref"
        return json.loads(command("score", *files, "--task=speech", "--json", *options))

    return with_files


@pytest.fixture
def experiment(tmp_path):
    def wer(heard, said, **sections):
        (tmp_path / "hyp").write_text("".join(f"{line}\n" for line in heard), encoding="utf-8")
        items = [Utterance(str(number), text) for number, text in enumerate(said)]
        settings = SpeechSettings(**sections)
        return SpeechFamily().score_outputs(items, tmp_path, settings, {}, tmp_path)["wer"]["value"]

    return wer


def test_digits_against_spelled_numbers_need_a_normalizer(score, experiment, caplog):
    for scorer in (score, experiment):
        with pytest.raises(UserError, match=r"digits, such as `56\.05`.*whisper-english"):
            scorer(HEARD, SAID)
    assert score(HEARD, SAID, ENGLISH)["wer"]["value"] == 0 and "digits" not in caplog.text
    assert score(HEARD, SAID, BASIC)["wer"]["value"] == pytest.approx(100 * 10 / 13)
    assert "these count as errors" in caplog.text


@pytest.mark.parametrize(
    ("heard", "said", "wer"),
    [
        (["“Well, it's a well-known Straße.”"], ["WELL IT'S A WELL-KNOWN STRASSE"], 0),
        (["Yes, Ann is out."], ["yes ann is in <UNK>"], 40),
        (["Işık İzmir'de."], ["ışık izmir'de"], 0),
        (["yes ann is in"], ["Yes, Ann is in."], 75),
        (["Yes; Ann is in."], ["Yes Ann is in."], 25),
        (["It is -5, or 5%."], ["it is 5 or 5"], 40),
        (["Take 3.5 & go, B-12."], ["take 3 5 go b 12"], 100 * 2 / 6),
        (["It, is"] + ["it is"] * 199, ["it is"] * 200, 0.25),
    ],
)
def test_case_and_punctuation_count_only_if_the_references_have_them(experiment, heard, said, wer):
    assert experiment(heard, said) == pytest.approx(wer)


def test_whisper_basic_keeps_vowel_signs_and_tone_marks(score):
    heard, said = ["मेरी किताब काली है", "दिन में दाल खाई"], ["मेरा कातिब केला हो", "दान मैं दिल खोई"]
    wer = score(heard, said, BASIC)["wer"]
    assert (wer["value"], wer["length"]) == (100, 8)
    assert score(["ข่าว"], ["ข้าว"], BASIC)["cer"]["value"] == 25
    assert score(["yes ❤️ ¨"], ["yes"], BASIC)["wer"]["value"] == 0


def test_stripping_punctuation_does_not_spoil_the_normalizer(score, experiment):
    heard = ["Hello there, friend.", "So we left.", "She paid $20.50."]
    said = ["hello [noise] there friend", "[laughter] so we left"]
    said.append("she paid twenty dollars fifty cents")
    assert score(heard, said, ENGLISH, "--strip-punctuation")["wer"]["value"] == 0
    sections = {"text": {"strip_punctuation": True}, "score": {"normalizer": "whisper-english"}}
    assert experiment(heard, said, **sections) == 0
    assert experiment(["hello noise there friend", *heard[1:]], said, **sections) == 0


@pytest.mark.parametrize(
    ("heard", "said"),
    [
        ("it's a fine day.", "it’s a ﬁne d\xaday.\u200e"),
        ("м'яч", "мʼяч"),
        ("جميل لا", "جمـيل ﻻ"),
        ("カメラ3台", "ｶﾒﾗ３台"),
        ("ខ្ញុំទិញសៀវភៅ", "ខ្ញុំ\u200bទិញ\u200bសៀវភៅ"),
    ],
)
def test_typography_is_no_error(score, heard, said):
    assert [each["value"] for each in score([heard], [said]).values()] == [0, 0]


@pytest.mark.parametrize(
    ("heard", "said", "length"),
    [
        ("我们在湖边用GPU散步", "我们在河边用GPU散步", 9),
        ("我们 在 湖边 散步", "我们在河边散步", 7),
        ("我们在湖边散步", "我们 在 河边 散步", 4),
        ("我 们 在 湖 边 散 步", "我们 在 河边 散步", 4),
        ("我们 在 湖边 散步", "我们 在 河边 散步", 4),
        ("วันนี้อากาศดู", "วันนี้อากาศดี", 9),
    ],
)
def test_without_spaces_the_references_say_what_a_word_is(score, heard, said, length):
    wer = score([heard], [said])["wer"]
    assert (wer["length"], wer["value"]) == (length, pytest.approx(100 / length))


def test_replies_without_spaces_have_ngrams():
    assert distinct_n(["我不知道", "我不知道啊"], 2) == pytest.approx(100 * 4 / 7)


@pytest.mark.parametrize(("reference", "compares"), [("ANN IS IN", True), ("Ann is in", False)])
def test_a_change_of_case_parts_systems_only_if_it_makes_the_task_easier(
    tmp_path, reference, compares
):
    ways = []
    for sections, text in (({}, reference), ({"text": {"case": "lower"}}, reference.lower())):
        (tmp_path / "stm").write_text(stm_line(Utterance("Id", recording="Rec"), text), "utf-8")
        ways.append(SpeechFamily.task.way_of_scoring(sections, tmp_path))
    assert (ways[0] == ways[1]) == compares
