"""A toy task: tone speech, whose translation has other words in another order."""

import json
import random

from tests.sounds import RATE, WORDS, spoken, write_manifest

GERMAN = dict(zip(WORDS, ["eins", "zwei", "drei", "acht", "zehn"], strict=True))


def transcripts(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.sample(WORDS, k=draw.randint(2, 3))) for _ in range(count)]


def translated(transcript):
    """The numbers are said in any order, and written in rising order: `cad ab` is `Eins zwei.`"""
    return " ".join(GERMAN[word] for word in WORDS if word in transcript.split()).capitalize() + "."


def write_translated_speech(folder, name, texts):
    """Recordings differ in volume, and each letter lasts two or three times as long as usual."""
    draw = random.Random(name)
    slowed = ["".join(draw.randint(2, 3) * letter for letter in text) for text in texts]
    sounds = [draw.uniform(0.8, 1) * spoken(text) for text in slowed]
    part = write_manifest(folder, name, texts, sounds)
    path = folder / part["manifest"]
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    lines = (json.dumps(row | {"translation": translated(row["text"])}) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")
    return part | {"translation_column": "translation"}


def conformer_translation(folder):
    splits = {
        "train": write_translated_speech(folder, "train", transcripts(60, seed=1)),
        "dev": write_translated_speech(folder, "dev", transcripts(8, seed=2)),
    }
    experiment = {
        "family": "conformer",
        "task": "translation",
        "features": {"sample_rate": RATE, "mel_bins": 12},
        "spec_augment": {"frequency_masks": 0, "time_masks": 0},
        "model": {
            **{"layers": 1, "width": 32, "heads": 2, "feed_forward": 32, "kernel": 7},
            **{"channels": 4, "decoder_layers": 1},
        },
        "train": {"epochs": 4, "max_seqs": 6, "learning_rate": 0.004},
    }
    return {"format": "audio-manifest", "splits": splits}, experiment
