import json
import shutil
from pathlib import Path

import pytest
import sacrebleu
from typer.testing import CliRunner

from seqmill.cli import app
from seqmill.errors import UserError
from tests.sounds import mirrored

needs_sclite = pytest.mark.skipif(
    not (shutil.which("sclite") or shutil.which("sctk")), reason="needs NIST's SCTK"
)


def run(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def score(tmp_path, monkeypatch):
    def with_files(hypotheses, references, *options):
        monkeypatch.chdir(tmp_path)
        Path("hyp").write_bytes(hypotheses.encode())
        Path("ref").write_bytes(references.encode())
        return run("hyp", "ref", *options)

    return with_files


def test_plain_lines_get_all_metrics(score):
    heard, said = ["the cat sat on a mat", ""], ["The cat sat on a mat.", "yes"]
    files = "\n".join(heard) + "\n", "\ufeff" + "\r\n".join(said) + "\r\n\r\n"
    scores = json.loads(score(*files, "--json"))
    assert list(scores) == ["bleu", "chrf", "ter", "wer", "cer"]
    assert scores["bleu"]["value"] == pytest.approx(sacrebleu.corpus_bleu(heard, [said]).score)
    assert "[ 1 / 7," in score(*files, "--task=speech", "--lowercase", "--strip-punctuation")


@pytest.mark.parametrize(
    "mode, lines",
    [
        (
            "present",
            ["%WER 50.00 [ 1 / 2, 0 ins, 0 del, 1 sub ] [PARTIAL]", "Scored 1 sentences, 1"],
        ),
        ("all", ["%WER 66.67 [ 2 / 3, 0 ins, 1 del, 1 sub ] [PARTIAL]", "Scored 2 sentences, 1"]),
    ],
)
def test_missing_hypotheses_are_treated_as_in_kaldi(score, mode, lines):
    printed = score("u2 b x\n", "u1 a\nu2 b c\n", "--format=kaldi", f"--mode={mode}")
    assert all(line in printed for line in lines)


def test_reports_go_to_a_folder(score, tmp_path):
    (tmp_path / "utt2spk").write_text("u1 s1\nu2 s2\n", encoding="utf-8")
    score(
        "x (u2)\na (u1)", "<s> a </s> (u1)\nb (u2)", "--format=trn", "--utt2spk=utt2spk", "--out=o"
    )
    assert Path("o/speakers.tsv").read_bytes().endswith(b"s2\t1\t1\t1\t0\t0\t100.00\n")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["a\n", "a\nb\n"], "hyp has 1 line.* ref has 2"),
        (["u1 a\n", "u1 a\n"], "`--format kaldi`"),
        (["0001 a\n", "0001 a\n"], "`--format kaldi`"),
        (["a (u1)\n", "a (u1)\n"], "`--format trn`"),
        (["a\n", "a\n", "--format=ctm", "--strip-punctuation"], "by its own rules"),
        (["u1 a\n", "u1 a\nu2 b\n", "--format=kaldi"], "ref, line 2: hyp has no `u2`"),
        (["u1 a\nu2 b\n", "u1 a\n", "--format=kaldi"], "hyp, line 2: ref has no `u2`"),
        (["a\n", "a (u1)\n", "--format=trn"], "hyp, line 1: found `a`"),
        (["r 1 soon a\n", "", "--format=ctm"], "hyp, line 1: .* A line of CTM"),
    ],
)
def test_files_that_do_not_fit_are_refused(score, arguments, message):
    with pytest.raises(UserError, match=message):
        score(*arguments)


def test_a_missing_sclite_is_named(score, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="apt install sctk"):
        score("r 1 0 1 a\n", "r 1 s 0 1 a\n", "--format=ctm")


@needs_sclite
def test_ctm_and_stm_may_be_in_any_order(score):
    ctm = "r2 1 0.1 0.2 é\nr1 1 2.1 0.2 x\nr1 1 0.1 0.2 a\n"
    stm = "r1 1 s 2 3 b\nr3 1 s 0 1 d\nr2 1 s 0 1 é\nr1 1 s 0 1 a\n"
    assert "[ 2 / 4, 0 ins, 1 del, 1 sub ]" in score(ctm, stm, "--format=ctm")


@needs_sclite
def test_nists_pair_scores_as_nist_says():
    expected = "%WER 52.68 [ 883 / 1676, 166 ins, 214 del, 503 sub ]"
    assert expected in run(mirrored("lvc_hyp.ctm.filt"), mirrored("lvc_refe.stm.filt"))
    raw = mirrored("lvc_hyp.ctm"), mirrored("lvc_refe.stm")
    assert expected in run(*raw, "--glm", mirrored("example.glm"))
