"""A toy language of opinions, in which `not` turns a phrase's class around."""

import random

GOOD, BAD = ["good", "fine", "great"], ["bad", "poor", "dull"]
NOUNS = ["film", "plot", "cast", "end"]
# Only the vectors know these two.
UNSEEN = {"superb": 2, "awful": 0}


def opinion(draw):
    """A tree in brackets, with the classes 0, 1 and 2."""
    label = draw.choice([0, 1, 2])
    tree = f"({label} {draw.choice([BAD, NOUNS, GOOD][label])})"
    for _ in range(draw.randint(0, 3)):
        if draw.random() < 0.3:
            label = 2 - label
            tree = f"({label} (1 not) {tree})"
        else:
            tree = f"({label} {tree} (1 {draw.choice(NOUNS)}))"
    return tree


def write_trees(folder, name, trees):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "data" / name).write_text("".join(tree + "\n" for tree in trees), encoding="utf-8")
    return {"file": f"data/{name}"}


def opinions(count, seed):
    draw = random.Random(seed)
    return [opinion(draw) for _ in range(count)]


def write_vectors(folder):
    """Each class has an axis. `not` has no vector."""
    classes = dict.fromkeys(BAD, 0) | dict.fromkeys(NOUNS, 1) | dict.fromkeys(GOOD, 2) | UNSEEN
    lines = [
        " ".join([word, *("1" if axis % 3 == label else "-0.5" for axis in range(9))])
        for word, label in classes.items()
    ]
    return write_trees(folder, "vectors.txt", lines)["file"]


def tree_lstm(folder):
    corpus = {
        "format": "trees",
        "splits": {
            "train": write_trees(folder, "train.txt", opinions(300, seed=1)),
            "dev": write_trees(folder, "dev.txt", opinions(60, seed=2)),
        },
    }
    experiment = {
        "family": "tree-lstm",
        "vectors": write_vectors(folder),
        "model": {"width": 24, "dropout": 0.1},
        "train": {
            "epochs": 6,
            "max_seqs": 20,
            "learning_rate": 0.3,
            "gradient_scale": {"embedding.weight": 0.1},
        },
    }
    return corpus, experiment
