"""Projects whose experiments are files of outputs, so that many systems cost no training."""

import json
import random

from tests.project import Project
from tests.sounds import WORDS, sentences, write_manifest
from tests.tiny import NUMBERS, number_pairs, write_pairs

GERMAN = tuple(NUMBERS.values())
MARKUP = [
    "<script>document.title = 'run'</script> eins zwei",
    "</script><!-- zwei &amp; drei & vier",
    r"[red]eins[/red] | 50% $x_1$ #{a} ~^\ :smile: sieben",
]
LABEL = r"[b]</script><i>R&D</i> 5%|$_#{x}~^\--"


def garbled(lines, share, seed, words=GERMAN):
    """The lines with a share of their words replaced."""
    draw = random.Random(seed)
    return [
        " ".join(draw.choice(words) if draw.random() < share else word for word in line.split())
        for line in lines
    ]


def write_lines(project, name, lines):
    project.write(name, "".join(line + "\n" for line in lines))
    return name


def long_pairs(count, seed):
    """Of 2 to 18 words."""
    pairs = number_pairs(3 * count, seed)
    groups = (pairs[3 * index :][: 1 + index % 3] for index in range(count))
    return [tuple(map(" ".join, zip(*group, strict=True))) for group in groups]


def translation_project(folder, shares, sizes):
    """`shares` gives each experiment's share of wrong words, and `sizes` the splits' sizes."""
    splits = {
        split: [(text, text) for text in MARKUP] + long_pairs(size - len(MARKUP), seed)
        for seed, (split, size) in enumerate(sizes.items())
    }
    parts = {split: write_pairs(folder, split, pairs) for split, pairs in splits.items()}
    config = {
        "corpora": {"numbers": {"format": "parallel-text", "splits": parts}},
        "experiments": {},
        "tracking": {"enabled": False},
    }
    project = Project(folder, config)
    for name, share in shares.items():
        outputs = {}
        for split in [split for split in splits if split != "train"]:
            lines = garbled([target for _, target in splits[split]], share, name + split)
            outputs[split] = write_lines(project, f"out/{name}.{split}", lines)
        config["experiments"][name] = {"corpus": "numbers", "outputs": outputs}
    return project


def speech_project(folder):
    """`perfect` makes no error, and `noisy` many."""
    texts = sentences(30, seed=1)
    project = Project(folder, {"tracking": {"enabled": False}})
    manifest = write_manifest(folder, "test", texts)
    entries = [
        json.loads(line) | {"id": f"utt{number}", "speaker": "s10" if number % 3 else "s2"}
        for number, line in enumerate(project.read(manifest["manifest"]).splitlines())
    ]
    write_lines(project, manifest["manifest"], map(json.dumps, entries))
    outputs = {"perfect": texts, "noisy": garbled(texts, 0.5, 1, WORDS)}
    project.config["corpora"] = {
        "tones": {"format": "audio-manifest", "splits": {"test": manifest}}
    }
    project.config["experiments"] = {
        name: {"corpus": "tones", "outputs": {"test": write_lines(project, f"out/{name}", lines)}}
        for name, lines in outputs.items()
    }
    return project
