"""docs/own-ideas.md, run as it is written, and the bundle of its experiment."""

import json
import logging
import shlex
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from tests.ideas.helpers import forget_modules_in
from tests.project import block, command, run_in_process
from tests.tiny import number_pairs, tiny_config, write_pairs

LAYER, LOSS, METRICS = (block("own-ideas.md", "python", number) for number in range(3))
CONFIGS = [block("own-ideas.md", "yaml", number) for number in range(3)]
GATED, WITH_LOSS, WITH_METRICS = map(YAML(typ="safe").load, CONFIGS)


@pytest.fixture
def config(here):
    Path("gated.py").write_text(LAYER, encoding="utf-8")
    Path("mine.py").write_text(METRICS + LOSS, encoding="utf-8")
    config = tiny_config(here)
    config["corpora"]["tiny"]["splits"]["test"] = write_pairs(here, "test", number_pairs(9, seed=3))
    config["experiments"]["base"]["train"]["epochs"] = 2
    return config


def run(config):
    Path("config").mkdir(exist_ok=True)
    Path("config/config.yaml").write_text(json.dumps(config), encoding="utf-8")
    return run_in_process(Path.cwd(), config)


def test_a_gated_layer_of_25_lines_comes_to_a_verdict(config):
    assert len((LAYER + CONFIGS[0]).splitlines()) <= 25
    config["experiments"] |= GATED
    _, plan = run(config)
    base, *gated = plan.pipelines.values()
    assert all(each.weights.inputs == base.weights.inputs for each in gated)
    _, *arguments = shlex.split(block("own-ideas.md", "sh").splitlines()[-1])
    [comparison] = json.loads(command(*arguments, "--test=items", "--format=json"))["comparisons"]
    rivals = [row for row in comparison["rows"] if row["name"] != "base"]
    assert {row["settings"]["model.replace.glu.params.activation"] for row in rivals} == {
        "silu",
        "gelu",
    }
    assert all(row["verdict"] in ("better", "worse", "not significant") for row in rivals)


def test_a_bundle_predicts_and_trains_the_same_elsewhere(config, here, tmp_path_factory, caplog):
    model = GATED["gated"]["model"] | WITH_LOSS["model"]
    train = {"init_from": "base", "epochs": 1, "select_by": "LengthError"}
    config["experiments"] |= {
        "parent": {"train": train, "model": model, "resources": {"train": {"threads": 1}}},
        "idea": {"extends": "parent", "decode": {"beam": 1}, **WITH_METRICS},
        "unrelated": {"models": ["base"]},
    }
    config["experiments"]["parent"] |= WITH_METRICS
    with caplog.at_level(logging.INFO):
        out, plan = run(config)
    idea = plan.pipelines["idea"]
    assert "new weights, which start untrained: encoder.layers.0.feed_forward.gate" in caplog.text
    assert "states_loss" in read_json(out(idea.weights) / "training.json")["epochs"][0]["dev"]
    command("bundle", "idea")
    with pytest.raises(UserError, match="already exists"):
        command("bundle", "idea")

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    with tarfile.open("idea.tar.gz") as archive:
        archive.extractall(elsewhere, filter="data")
    shutil.copytree("data", elsewhere / "idea/data")
    weights = (out(idea.model) / "model.safetensors").read_bytes()
    expected = (out(idea.decoded["test"]) / "hyp").read_text(encoding="utf-8")
    forget_modules_in(here)
    for module in ("gated.py", "mine.py"):
        Path(module).unlink()
    with chdir(elsewhere / "idea"):
        assert Path("experiments/idea/test.hyp").read_text(encoding="utf-8") == expected
        assert read_json(Path("experiments/idea/model/decode.json"))["settings"]["decode"] == {
            "beam": 1
        }
        assert command("predict", "experiments/idea/model", "data/test.en") == expected
        assert "exact" in read_json(Path("experiments/idea/scores.json"))["splits"]["test"]
        description = read_json(Path("bundle.json"))
        assert {"path": "data/train.de", "sha256": sha256(Path("data/train.de"))} in description[
            "data"
        ]
        assert "torch" in description["packages"]

        resolved = YAML(typ="safe").load(Path("config/config.yaml"))
        assert resolved["experiments"].keys() == {"base", "idea"}
        assert Plan(resolved, Path("results")).pipelines["idea"].weights.hash == idea.weights.hash
        out, plan = run_in_process(Path.cwd(), resolved, ("package",))
        assert (out(plan.pipelines["idea"].model) / "model.safetensors").read_bytes() == weights
    forget_modules_in(elsewhere)
