"""Fair scores for a system that writes case, punctuation and digits."""

import json

import pytest

from seqmill.corpora.speech.utterance import Utterance
from seqmill.families.speech.family import SpeechFamily
from seqmill.scoring.conventions import warn_of_other_conventions
from seqmill.scoring.nist import stm_line
from tests.project import command

HEARD = ["No.", "56.05", "The colour isn't grey, Mr. Ray!"]
SAID = ["NO", "FIFTY SIX POINT OH FIVE", "THE COLOR IS NOT GRAY MISTER RAY"]


@pytest.mark.parametrize(
    ("options", "errors", "warned"),
    [
        ([], 13, ["lower-case letters (in 2, as in `No.`)", "punctuation", "digits"]),
        (["--normalizer=whisper-basic"], 10, ["digits (in 1, as in `56`)"]),
        (["--normalizer=whisper-english"], 0, []),
    ],
)
def test_normalizers_remove_the_differences_that_are_warned_of(
    tmp_path, caplog, options, errors, warned
):
    for name, lines in (("hyp", HEARD), ("ref", SAID)):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    files = tmp_path / "hyp", tmp_path / "ref"
    scores = json.loads(command("score", *files, "--task=speech", "--json", *options))
    assert round(scores["wer"]["value"] * len(" ".join(SAID).split()) / 100) == errors
    assert all(kind in caplog.text for kind in warned) and caplog.text.count("(in ") == len(warned)


def test_neither_a_rare_slip_nor_what_references_also_have_is_warned_of(caplog):
    warn_of_other_conventions(["it's 1"] + ["it is"] * 200, ["it is"] * 201)
    warn_of_other_conventions(["No, 3"], ["Yes. 4"])
    assert not caplog.text


@pytest.mark.parametrize(("reference", "compares"), [("ANN IS IN", True), ("Ann is in", False)])
def test_a_change_of_case_parts_systems_only_if_it_makes_the_task_easier(
    tmp_path, reference, compares
):
    ways = []
    for sections, text in (({}, reference), ({"text": {"case": "lower"}}, reference.lower())):
        (tmp_path / "stm").write_text(stm_line(Utterance("Id", recording="Rec"), text), "utf-8")
        ways.append(SpeechFamily().way_of_scoring(sections, tmp_path))
    assert (ways[0] == ways[1]) == compares
