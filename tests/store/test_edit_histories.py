"""Random edits to code, files and config, with overrides and kills in between. Whatever is linked
afterwards is what an empty store would give.

SEQMILL_HISTORIES=300 runs that many histories in the place of a few.
"""

import json
import os
import random
from contextlib import suppress

import pytest

from seqmill.engine.scripts.tracing import tracer
from tests.cheap import cheap_project
from tests.store.damage import Killed, killed_after

HISTORIES, EVENTS = int(os.environ.get("SEQMILL_HISTORIES", 4)), 12
FILES = {
    "layer.py": "import sys\nsys.path.append('lib')\nimport helper\n"
    "def Layer(): return {}, helper.SIZE, open('prior').read()",
    "lib/helper.py": "SIZE = {}",
    "prior": "{}",
    "mark.sh": 'sed "s/^/$(cat lists/word){} /" "$1"',
    "lists/word": "word{}",
}
SETTINGS = {"train": "seed", "decode": "beam"}
OVERRIDE = {"experiments": {"base": {"train": {"epochs": 3}}}}

from_scratch = {}


def new_project(folder):
    project = cheap_project(folder)
    step = {"command": "sh mark.sh {inputs.a} > {out}/a", "inputs": {"a": "data/dev.en"}}
    # Where steps cannot be traced, they must name their files.
    project.config["steps"] = {"mark": step | {"code": [] if tracer() else ["lists"]}}
    project.config["corpora"]["tiny"]["splits"]["dev"]["source"] = {"step": "mark", "output": "a"}
    project.base["model"] = {"replace": {"new": {"layer": "*", "by": "layer:Layer"}}}
    return project


def apply(project, state):
    for name, text in FILES.items():
        project.write(name, text.format(state[name]))
    project.base.update({section: {key: state[section]} for section, key in SETTINGS.items()})


def linked(project):
    folder = project.results / "experiments/base"
    paths = [folder / "model/model.safetensors", folder / "dev.hyp", folder / "scores.json"]
    paths.append(project.results / "steps/mark/a")
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def expected(state, folder):
    if (key := tuple(state.values())) not in from_scratch:
        apply(project := new_project(folder / f"empty-{len(from_scratch)}"), state)
        project.run()
        from_scratch[key] = linked(project)
    return from_scratch[key]


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_every_linked_result_is_that_of_an_empty_store(cheap, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No power is cut here.
    monkeypatch.setattr(
        "seqmill.engine.plan.config.source._load", json.loads
    )  # It is many times faster.
    monkeypatch.setattr("seqmill.engine.runner.execution.check_libraries", lambda spec: None)
    draw, project = random.Random(seed), new_project(tmp_path / "history")
    states, finished = [dict.fromkeys([*FILES, *SETTINGS], 1)], []
    events = ["edit"] * 6 + ["run"] * 3 + ["undo", "undo", "kill", "kill", "override"]
    for event in ["run", *draw.choices(events, k=EVENTS), "run"]:
        if event == "edit":
            name = draw.choice(list(states[-1]))
            states.append(states[-1] | {name: 3 - states[-1][name]})
        elif event == "undo":
            states = states[:-1] or states
        print(event, state := states[-1])
        apply(project, state)
        if event == "kill":
            with suppress(Killed), killed_after(draw.randrange(100)):
                project.run()
        elif event == "override":
            before = linked(project)
            project.run(overrides=OVERRIDE)
            assert linked(project).get("dev.hyp") == before.get("dev.hyp")
        elif event == "run":
            computed = project.run()
            assert linked(project) == expected(state, tmp_path) and len(linked(project)) == 4
            assert not (state in finished and computed), "an undone edit cost something"
            finished.append(state)
