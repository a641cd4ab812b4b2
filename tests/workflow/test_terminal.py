"""What `snakemake` prints, into a pipe and on a terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
from contextlib import suppress

import pyte
import pytest

from tests.hooks import after_import
from tests.project import CHECKOUT, PROGRAMS, wait_until
from tests.tiny import number_pairs, write_pairs

# The jobs are the real ones, but forked, so that torch is imported once and not for each job.
FORK_JOBS = """
import runpy, shlex, types
import sacrebleu, torch._dynamo, seqmill.engine.runner.execution, seqmill.models.transformer


def fork(command, **options):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return types.SimpleNamespace(pid=child, wait=lambda: status)
    try:
        sys.argv[1:] = shlex.split(command.partition("-m seqmill.engine.runner ")[2])
        runpy.run_module("seqmill.engine.runner")
        os._exit(0)
    finally:
        os._exit(1)


sp = types.SimpleNamespace(**vars(sp) | {"Popen": fork})
"""
OWN_RULE = """
rule mine:
    input: "results/steps/slow/text"
    output: "mine.txt"
    shell: "echo said by my rule; cp {input} {output}"
"""


def test_two_experiments_with_three_test_sets_print_at_most_70_lines(project):
    splits = project.config["corpora"]["tiny"]["splits"]
    for seed, name in enumerate(("test", "news", "talks"), 3):
        splits[name] = write_pairs(project.folder, name, number_pairs(6, seed))
    project.base["train"]["epochs"] = 1
    project.config["experiments"]["other"] = {"extends": "base", "train": {"seed": 2}}
    after_import(project, "snakemake.shell", FORK_JOBS)
    output = project.snakemake()
    lines = output.splitlines()

    assert len(lines) <= 70 and "\x1b" not in output, output
    finished = [line for line in lines if re.match(r"\[ ?\d+/32\] ", line)]
    assert len(finished) == 32 == len(project.jobs()) + 1  # The last one is `all`.
    assert re.search(r"parse tiny.train \| .*kept 300", output)
    table = [line for line in lines if line.startswith(("base ", "other "))]
    assert [line.split()[:2] for line in table] == [
        [name, split] for split in ("dev", "test", "news", "talks") for name in ("base", "other")
    ]
    assert max(map(len, [*finished, *table])) <= 100

    assert "parameters; " not in output
    assert all(b"parameters; " in job.log.read_bytes() for job in project.jobs("train"))
    [log] = project.folder.glob(".snakemake/log/*")
    assert len(re.findall(r"Job \d+: |Finished jobid", log.read_text(encoding="utf-8"))) == 2 * 32


@pytest.fixture
def stepped(project):
    """A project with a step that waits for the file `go`, and a rule of the user's after it."""
    script = "echo halfway there; until test -e go; do sleep 0.1; done; echo a > {out}/text"
    project.config["steps"] = {"slow": {"command": script}}
    project.write("Snakefile", project.read("Snakefile") + OWN_RULE)
    return project


class Terminal:
    """Snakemake on a pseudo-terminal, with an emulator that shows what a user would see."""

    def __init__(self, project, *arguments, columns=70, rows=12):
        self._screen = pyte.HistoryScreen(columns, rows, history=1000)
        self._stream = pyte.ByteStream(self._screen)
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        project.save()
        self.process = subprocess.Popen(
            [PROGRAMS / "snakemake", *arguments],
            cwd=project.folder,
            env={**os.environ, "PYTHONPATH": str(CHECKOUT / "lib"), "TERM": "xterm"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
        )
        os.close(slave)

    def text(self):
        """With the lines that have scrolled away."""
        with suppress(OSError):  # All its processes have ended.
            while select.select([self._master], [], [], 0)[0]:
                if not (written := os.read(self._master, 4096)):
                    break
                self._stream.feed(written)
        screen = self._screen
        past = ("".join(row[at].data for at in range(screen.columns)) for row in screen.history.top)
        return "\n".join(line.rstrip() for line in (*past, *screen.display))

    def wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, self.text()), f"it shows {pattern}", 90, pause=0.2)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        self.process.wait()
        os.close(self._master)


def test_a_terminal_has_live_lines_that_hide_nothing_and_leave_nothing_behind(stepped):
    pair = '{"source": "one", "target": "eins"}\n'
    stepped.write("pairs.jsonl", pair + "{broken\n" + pair)
    stepped.config["corpora"]["odd"] = {
        "format": "parallel-table",
        "filters": {"max_broken": 1},
        "splits": {"train": {"file": "pairs.jsonl"}},
    }
    stepped.config["steps"]["bad"] = {
        "command": "echo my last words; exit 3",
        "inputs": {"items": {"corpus": "odd", "split": "train"}},
    }
    terminal = Terminal(stepped, "--cores=2", "--keep-going", "mine.txt", "bad")
    try:
        terminal.wait_for(
            r"step slow +0:00:\d\d  halfway there\n2 of 7 jobs done, 1 running, 1 failed"
        )
        stepped.write("go", "")
        wait_until(lambda: terminal.text() and terminal.process.poll(), "it ends", pause=0.2)
        text = terminal.text()
    finally:
        terminal.close()
    assert "parse odd.train | warning: dropped 1 record" in text
    assert "pairs.jsonl,line2" in "".join(text.split())  # Wherever the terminal breaks the line.
    assert "`step bad` failed" in text and "\n    my last words\n" in text
    assert re.search(r"\n\[3/7\] 0:00:\d\d  step slow \| halfway there\n", text), text
    assert "\nlocalrule mine:\n    input: " in text and "\nsaid by my rule\n" in text
    assert "jobs done" not in text and "running" not in text.replace("currently running", "")


def test_snakemakes_flags_print_what_they_do_elsewhere(stepped, preloaded):
    stepped.write("go", "")
    output = stepped.snakemake("slow", "-p")
    assert "Job stats" in output and "-m seqmill.engine.runner" in output
    assert "1 of 2 steps (50%) done" in output
    assert "step slow" not in stepped.snakemake("-f", "slow", "--quiet")
