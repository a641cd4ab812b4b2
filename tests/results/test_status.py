import os
import re
import subprocess
import sys
from unittest import mock

import pytest

from seqmill.engine.store.folder import JobFolder
from seqmill.errors import UserError
from seqmill.files.atomic import write_json
from tests.brake import Brake
from tests.project import wait_until
from tests.results.pretend import run_as_snakemake_does
from tests.tiny import number_pairs, write_pairs


def line_of(project, label):
    return next(line for line in project.command("status").splitlines() if f" {label} " in line)


def files_of(project):
    return {path: path.lstat().st_mtime_ns for path in project.results.rglob("*")}


def test_it_names_the_setting_that_differs_and_the_time_that_job_took(finished):
    assert finished.command("status") == "base: 9 done\n"
    before = files_of(finished)
    finished.base["train"]["epochs"] = 6
    finished.base["decode"]["beam"] = 3
    assert finished.command("status").startswith("base: 5 done, 4 to do")
    seconds = round(finished.jobs("train")[0].record().seconds)
    line = line_of(finished, "train base")
    assert re.fullmatch(rf"  to do +train base +~0:00:{seconds:02d}  train.epochs: 4 → 6", line)
    assert line_of(finished, "decode base").endswith("decode.beam: 2 → 3; train.epochs: 4 → 6")
    assert files_of(finished) == before


def test_it_names_the_file_or_the_version_that_differs(finished, monkeypatch):
    from seqmill.families.transformer import TransformerFamily

    with monkeypatch.context() as patch:
        patch.setattr(TransformerFamily, "versions", {"decode": 2})
        assert line_of(finished, "decode base").endswith("version of family: 1 → 2")
    write_pairs(finished.folder, "dev", number_pairs(12, seed=5))
    assert "data/dev.en" in line_of(finished, "train base")
    assert "train.en" not in finished.command("status")


def test_a_lost_result_is_to_do_but_purged_data_is_not(finished):
    for step in ("encode", "score"):
        for path in finished.jobs(step)[0].out.iterdir():
            path.unlink()
    assert finished.command("status").startswith("base: 8 done, 1 to do")
    assert "purged or is incomplete" in line_of(finished, "score base")


def test_it_shows_progress_and_causes_of_failure(finished):
    finished.base["train"]["seed"] = 2
    brake = Brake(finished)
    brake.set(20)
    process = finished.start("snakemake", "--cores", 1, "all")
    try:
        brake.wait(process)
        assert re.search(
            r"running +train base +.*epoch \d.*log: results/store/train/",
            line_of(finished, "train base"),
        )
        assert "queued behind `package base`; train.seed: default → 2" in line_of(
            finished, "decode base"
        )
    finally:
        os.killpg(process.pid, 9)
        process.communicate()
    wait_until(lambda: "it was killed" in line_of(finished, "train base"), "the locks are free")

    (finished.folder / "data/dev.de").write_text("eins\n", encoding="utf-8")
    with mock.patch("tests.project.carry_out", run_as_snakemake_does), pytest.raises(UserError):
        finished.run()
    assert re.search(r"failed +parse tiny.dev .*dev\.de", line_of(finished, "parse tiny.dev"))


def test_help_and_status_import_neither_torch_nor_mlflow(finished):
    finished.base["train"]["epochs"] = 6
    finished.save()
    for arguments in (["--help"], ["status"]):
        command = [sys.executable, "-X", "importtime", "-m", "seqmill", *arguments]
        run = subprocess.run(
            command, cwd=finished.folder, capture_output=True, text=True, check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
        assert "typer" in imported and not imported & {"torch", "mlflow"}


def test_a_large_sweep_is_summarised(cheap):
    cheap.base["sweep"] = {"train.seed": list(range(1, 41))}
    cheap.run("base/train.seed=1")
    failed = cheap.last.plan.pipelines["base/train.seed=7"].weights
    write_json(JobFolder.at(cheap.results, failed.address).failure, {"cause": "no memory"})
    lines = cheap.command("status").splitlines()
    assert lines[0] == "base: 40 variants: 1 done, 1 failed, 38 to do" and len(lines) <= 8
    assert re.match(r"  failed +train base/train.seed=7 .* no memory", lines[1])
    assert re.match(r"  to do +train ×38 .* for instance, train.seed: default → 2", lines[2])
    assert cheap.command("status", "--all").count("base/train.seed=40") == 5
    assert "decode base/train.seed=9" in cheap.command("status", "base/train.seed=9")


def test_reasons_speak_of_files_and_jobs_and_not_of_internal_keys(cheap):
    cheap.run()
    train = cheap.config["corpora"]["tiny"]["splits"]["train"]
    command = "cp {inputs.text} {out}/a.en; cp {inputs.text} {out}/b.en"
    cheap.config["steps"] = {"clean": {"command": command, "inputs": {"text": train["source"]}}}
    train["source"] = {"step": "clean", "output": "a.en"}
    assert line_of(cheap, "train base").endswith(
        ": it no longer reads data/train.en; it reads `step clean`"
    )
    cheap.run()
    train["source"]["output"] = "b.en"
    assert line_of(cheap, "parse tiny.train").endswith(" file: a.en → b.en")
    cheap.config["experiments"]["early"] = {"models": ["base@2"]}
    assert line_of(cheap, "decode early").endswith(" `package early` is new")
