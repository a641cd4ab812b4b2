"""Tables, and the lines about jobs, without Snakemake."""

import logging
import time

import pytest

from seqmill.engine.runner.logs import BRIEF, DISPLAY_VARIABLE, job_log
from seqmill.engine.store.folder import JobFolder
from seqmill.progress import Progress
from seqmill.results.terminal import print_table
from seqmill.results.terminal.display import Display
from seqmill.results.terminal.job_logs import LogReader

log = logging.getLogger("seqmill.test")


def chatter():
    log.info("reading")
    log.warning("2 records are dropped:")
    log.info("  line 7")
    log.info("kept 5")
    log.info("  no part of a warning")


WARNINGS = ["parse a | warning: 2 records are dropped:", "parse a |   line 7"]


def test_a_local_job_prints_only_its_warnings_and_logs_everything(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(DISPLAY_VARIABLE, BRIEF)
    with job_log(tmp_path / "log", "parse a"):
        chatter()
    assert capsys.readouterr().err.splitlines() == WARNINGS
    assert (tmp_path / "log").read_bytes().count(b"\n") == 5


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_cluster_jobs_warnings_come_from_its_log(tmp_path, capsys, has_failed):
    folder, display = JobFolder(tmp_path), Display(shows_progress=True, is_live=False)
    with job_log(folder.log, "parse a"):
        log.warning("of an earlier command")
        display.job_started(1, "parse a", LogReader(folder))
        chatter()
        log.info("finished in 3,725.0 s")
    capsys.readouterr()
    display.job_on_cluster(1)
    display.job_ended(1, has_failed=has_failed)
    display.set_progress(0 if has_failed else 1, 10)
    display.close()
    finished = [] if has_failed else ["[ 1/10] 1:02:05  parse a | kept 5"]
    assert capsys.readouterr().err.splitlines() == WARNINGS + finished


def test_progress_is_fresh_each_second_although_the_log_gets_it_seldom(tmp_path, monkeypatch):
    folder, now = JobFolder(tmp_path), 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    reader = LogReader(folder)
    with job_log(folder.log, "train a"):
        progress = Progress("tokens")
        for now in range(101):
            progress.advance(now / 200, 10 * now, f"update {now}")
        assert reader.progress().endswith(" 50%  update 100  10 tokens/s  0:01:40 left")
    assert folder.log.read_bytes().count(b"\n") < 8
    assert list(tmp_path.iterdir()) == [folder.log]


@pytest.mark.parametrize("metrics", [2, 9])
def test_a_table_fits_100_columns_and_loses_nothing(capsys, metrics):
    name = "sweep/" + ",".join(f"train.setting_{number}=0.{number}" for number in range(5))
    scores = [f"{number}1.5 [{number}0.1, {number}2.9]" for number in range(1, metrics + 1)]
    header = ["experiment", *(f"metric{number}" for number in range(metrics))]
    print_table(header, [[name, *scores], ["base", *scores]], [True] + [False] * metrics)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100
    assert all(sum(score in line for line in lines) == 2 for score in scores)
    assert name in "".join(line.partition(" ")[0] for line in lines)
