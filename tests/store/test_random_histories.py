"""A store under random edits, runs, kills, purges, collections and damage.

SEQMILL_HISTORIES=1000 runs that many histories in the place of a few.
"""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from seqmill.engine.plan.plan import Plan
from seqmill.engine.steps import STEPS
from seqmill.engine.store import publishing
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.results.status import status_lines
from tests import cheap as cheap_steps
from tests.cheap import cheap_project
from tests.store.damage import Killed, flip_bit, killed_after, rewrite

HISTORIES, EVENTS = int(os.environ.get("SEQMILL_HISTORIES", 12)), 10
# Damage to `kept/`, and a training that loses both records and then gets a new address.
RARE_HISTORIES = (202, 966)
RESULTS = {"model/model.safetensors": "package", "dev.hyp": "decode", "scores.json": "score"}
CHOICES = {"word": ("", "more "), "line_end": ("\n", "\r\n"), "seed": (1, 2), "beam": (1, 2)}

from_scratch = {}


class History:
    def __init__(self, folder, draw):
        self.folder, self.draw = folder, draw
        self.project = cheap_project(folder / "project")
        self.project.env["SEQMILL_SCRATCH"] = str(folder / "scratch")
        self.sources = self.project.read("data/train.en")
        self.state = {name: values[0] for name, values in CHOICES.items()}
        self.linked = None  # The state for which the links were last written.
        self.apply(self.project, self.state)

    def apply(self, project, state):
        text = (state["word"] + self.sources).replace("\n", state["line_end"])
        (project.folder / "data/train.en").write_bytes(text.encode())
        project.base.update(train={"seed": state["seed"]}, decode={"beam": state["beam"]})

    def expected(self, state):
        """What a run from nothing links."""
        if (key := tuple(state.values())) not in from_scratch:
            project = cheap_project(self.folder / f"scratch-{len(from_scratch)}")
            self.apply(project, state)
            project.run()
            folder = project.results / "experiments/base"
            from_scratch[key] = {name: (folder / name).read_bytes() for name in RESULTS}
        return from_scratch[key]

    def watch_trainings(self, monkeypatch):
        """Count this project's trainings, and note those that got as far as their record."""
        self.trainings, self.published, write = 0, set(), publishing.write_record

        def train(task):
            self.trainings += Path.cwd() == self.project.folder
            cheap_steps.train(task)

        def write_record(folder, record):
            write(folder, record)
            self.published.add(folder.absolute())

        monkeypatch.setitem(vars(STEPS["train"]), "run", train)
        monkeypatch.setattr(publishing, "write_record", write_record)

    def has_finished_training(self):
        """Whether the store holds a finished training, with whole weights, for this state."""
        weights = self.expected(self.state)["model/model.safetensors"]
        outs = self.project.results.glob("store/train/*/out/model.safetensors")
        return any(
            path.read_bytes() == weights and path.parents[1] in self.published for path in outs
        )

    # The events.

    def edit(self):
        name = self.draw.choice(list(CHOICES))
        self.state[name] = next(each for each in CHOICES[name] if each != self.state[name])
        self.apply(self.project, self.state)

    def run(self, force=()):
        had_training, trained = self.has_finished_training(), self.trainings
        try:
            self.project.run(force=force)
        finally:
            assert force or not had_training or self.trainings == trained, "it trained twice"
        self.linked = dict(self.state)
        folder = self.project.results / "experiments/base"
        assert {name: (folder / name).read_bytes() for name in RESULTS} == self.expected(self.state)

    def force(self):
        self.run(force=[self.draw.choice(["parse", "bpe", "train", "decode"])])

    def kill(self):
        self.expected(self.state)
        self.linked = None
        with suppress(Killed), killed_after(self.draw.randrange(120)):
            self.run()

    def purge(self):
        shutil.rmtree(self.folder / "scratch", ignore_errors=True)

    def collect(self):
        flags = [
            flag for flag in ("--forget-last-run", "--optimizer-states") if self.draw.random() < 0.3
        ]
        had_training = self.linked == self.state and self.has_finished_training()
        with suppress(UserError):  # It refuses a store without configs, or with a damaged one.
            self.project.command("gc", "--delete", *flags)
        assert self.has_finished_training() or not had_training, "gc took the current model"

    def damage(self):
        roots = (self.project.results / "store", self.folder / "scratch")
        files = sorted(
            path
            for root in roots
            for path in root.rglob("*")
            if path.is_file() and path.stat().st_size and path.name != "log"
        )
        if trainings := [path for path in files if "train" in path.parts]:
            files = self.draw.choice([files, trainings])
        if files:
            path, how = self.draw.choice(files), self.draw.choice(["flip", "flip", "cut", "delete"])
            if "views" in path.parts:  # These are links, which the next command makes again.
                self.linked = None
            if how == "flip":
                flip_bit(
                    path, self.draw.randrange(path.stat().st_size), 1 << self.draw.randrange(8)
                )
            elif how == "cut":
                rewrite(path, path.read_bytes()[: self.draw.randrange(path.stat().st_size)])
            else:
                path.unlink()

    def check_links(self):
        """Each link is right, or else `status` says that its job must run."""
        with self.project.entered():
            plan = Plan(self.project.config, Path("results"))
            status = "\n".join(status_lines(plan, ["all"], Freshness(plan.results)))
        if self.linked == self.state:
            for name, step in RESULTS.items():
                path = self.project.results / "experiments/base" / name
                is_right = path.exists() and path.read_bytes() == self.expected(self.state)[name]
                assert is_right or f" {step} base" in status, name


@pytest.mark.parametrize("seed", sorted({*range(HISTORIES), *RARE_HISTORIES}))
def test_results_are_right_or_reported_and_no_training_runs_twice(
    cheap, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No power is cut here.
    monkeypatch.setattr(
        "seqmill.engine.plan.config.source._load", json.loads
    )  # It is many times faster.
    monkeypatch.setattr("seqmill.engine.runner.execution.check_libraries", lambda spec: None)
    draw = random.Random(seed)
    history = History(tmp_path / "history", draw)
    history.watch_trainings(monkeypatch)
    history.run()
    events = (
        ["edit"] * 3 + ["run"] * 3 + ["damage"] * 4 + ["kill", "kill", "force", "purge", "collect"]
    )
    for event in [*draw.choices(events, k=EVENTS), "run"]:
        print(event, history.state)
        getattr(history, event)()
        history.check_links()
    shutil.rmtree(tmp_path)
