"""A tiny chatbot, whose every reply is the number after the one that it is told."""

import random

NUMBERS = ["one", "two", "três", "four", "five 😀", "six"]


def following(number):
    return NUMBERS[(NUMBERS.index(number) + 1) % len(NUMBERS)]


def counting(count, seed):
    """Conversations that count upwards from a random number."""
    draw = random.Random(seed)
    starts = [(draw.randrange(len(NUMBERS)), draw.randint(6, 12)) for _ in range(count)]
    return [[NUMBERS[(start + n) % len(NUMBERS)] for n in range(turns)] for start, turns in starts]


def write_transcript(folder, name, conversations):
    """Write `data/<name>.txt`, and return it as a part of a split."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    text = "".join("".join(f"> {turn}\n" for turn in turns) + "\n" for turns in conversations)
    (folder / "data" / f"{name}.txt").write_text(text, encoding="utf-8")
    return {"file": f"data/{name}.txt"}


def char_rnn(folder):
    corpus = {
        "format": "transcript",
        "splits": {
            "train": write_transcript(folder, "train", counting(100, seed=1)),
            "dev": write_transcript(folder, "dev", counting(8, seed=2)),
        },
    }
    experiment = {
        "family": "char-rnn",
        "alphabet": {"size": 113},  # Room for the ê or the emoji, but not for both.
        "model": {"cell": "gru", "layers": 2, "blocks": 2, "width": 16, "dropout": 0.1},
        "train": {"epochs": 3, "max_seqs": 12, "batch_tokens": 192, "learning_rate": 0.03},
    }
    return corpus, experiment
