import random

from tests.sounds import RATE, write_manifest

# No unit stands for a space, so no two sentences may have the same letters.
WORDS = ("ab", "cad", "bc", "dab", "ac")


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, 3))) for _ in range(count)]


def tdnn_lstm(folder):
    corpus = {
        "format": "audio-manifest",
        "splits": {
            "train": write_manifest(folder, "train", sentences(60, seed=1)),
            "dev": write_manifest(folder, "dev", sentences(8, seed=2)),
        },
    }
    experiment = {
        "family": "tdnn-lstm",
        "features": {"sample_rate": RATE, "mel_bins": 12},
        "model": {
            "layers": [[-1, 0, 1], [-3, 0, 3], "lstm"],
            **{"width": 24, "cells": 24, "projection": 16, "recurrent": 8},
            **{"label_delay": 0, "dropout": 0.1},
        },
        "spec_augment": {"time_stretch": 0.1},
        "train": {
            "epochs": 6,
            "max_seqs": 5,
            "learning_rate": 0.01,
            "dropout_schedule": "lstm1.dropout=0.1,0.2,0.05",
        },
        "tuning": {"lm_weights": [0.5, 1, 2]},
    }
    return corpus, experiment
