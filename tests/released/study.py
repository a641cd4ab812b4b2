"""A project with one of everything that a user may have stored, for `freeze.py`."""

import os
import signal

from tests.brake import Brake
from tests.huggingface.tiny import t5
from tests.project import Project, block
from tests.tiny import deepspeech2, number_pairs, write_pairs

INTERRUPTED_AT = 14

CLEAN = """import sys
from pathlib import Path

from tidying import is_short

source, target, out = map(Path, sys.argv[1:4])
with open(out / "train.en", "wb") as english, open(out / "train.de", "wb") as german:
    for pair in zip(open(source, "rb"), open(target, "rb"), strict=True):
        if is_short(pair[0], int(sys.argv[4])):
            english.write(pair[0])
            german.write(pair[1])
"""
TIDYING = """def is_short(line, most_words):
    return len(line.split()) <= most_words
"""
STEPS = {
    "clean": {
        "command": [
            *("python", "clean.py", "{inputs.source}", "{inputs.target}"),
            *("{out}", "{params.words}"),
        ],
        "inputs": {"source": "data/train.en", "target": "data/train.de"},
        "params": {"words": 5},
    },
    "lengths": {
        "function": "analysis:length_ratio",
        "inputs": {
            "outputs": {"experiment": "base", "output": "dev.hyp"},
            "items": {"corpus": "tiny", "split": "dev"},
        },
    },
    "shout": {
        "command": "tr a-z A-Z < {inputs.text} > {out}/loud.txt",
        "inputs": {"text": "data/train.en"},
        "by_line": ["text"],
        "resources": {"shards": 2},
    },
}
EXPERIMENTS = {
    "swept": {"extends": "base", "sweep": {"train.seed": [1, 2]}},
    "together": {"models": ["swept"], "resources": {"decode": {"shards": 2}}},
    "tuned": {"extends": "base", "train": {"init_from": "base", "epochs": 1}},
    "gated": {
        "extends": "base",
        "model": {
            "replace": {"glu": {"layer": "*.feed_forward", "by": "gated:GatedFeedForward"}},
            "losses": {
                "states": {"by": "mine:small_states", "layer": "decoder.norm", "weight": 0.01}
            },
        },
        "train": {"select_by": "LengthError", "epochs": 12},
        "score": {"metrics": ["mine:exact", "mine:LengthError"]},
    },
    "memory": {
        "family": "memory:MemoryFamily",
        "corpus": "films",
        "model": {"width": 4},
        "train": {"epochs": 3, "learning_rate": 0.1, "order": "random"},
    },
    "pretrained": {
        "family": "huggingface",
        "corpus": "tiny",
        "pretrained": "data/t5",
        "model": {"lora": {"rank": 8}},
        "train": {"epochs": 5, "learning_rate": 0.03},
        "decode": {"max_length": 6},
    },
}


def create(folder):
    project = Project.create(folder)
    modules = {
        "clean.py": CLEAN,
        "tidying.py": TIDYING,
        "analysis.py": block("steps.md", "python", 1),
        "subtitles.py": block("steps.md", "python", 2),
        "gated.py": block("own-ideas.md", "python", 0),
        "mine.py": block("own-ideas.md", "python", 2) + block("own-ideas.md", "python", 1),
        "memory.py": block("own-family.md", "python", 1),
    }
    for name, text in modules.items():
        project.write(name, text)
    t5(folder / "data" / "t5")
    films = enumerate(number_pairs(200, seed=4), 1)
    project.write("data/films.txt", "".join(f"{n}\n{en}\n{de}\n\n" for n, (en, de) in films))
    tones, speech = deepspeech2(folder)

    corpora = project.config["corpora"]
    corpora["tiny"]["splits"] |= {
        "train": {
            "source": {"step": "clean", "output": "train.en"},
            "target": {"step": "clean", "output": "train.de"},
        },
        "test": write_pairs(folder, "test", number_pairs(10, seed=3)),
    }
    corpora |= {
        "films": {"format": "subtitles:Subtitles", "file": "data/films.txt"},
        "tones": tones,
    }
    project.config["experiments"] |= EXPERIMENTS | {"speech": speech | {"corpus": "tones"}}
    project.config |= {"steps": STEPS, "tracking": {}}
    return project


def interrupt_a_training(project):
    """Train `gated` once more as `interrupted`, and kill the command in the middle of that."""
    train = {"checkpoint_every": "0s"}
    again = {"extends": "gated", "revision": "again", "train": train}
    project.config["experiments"]["interrupted"] = again
    brake = Brake(project)
    brake.set(INTERRUPTED_AT)
    run = project.start("snakemake", "--cores", 1, "all")
    brake.wait(run)
    os.killpg(run.pid, signal.SIGKILL)
    project.finish(run, fails=True)
    brake.release()
