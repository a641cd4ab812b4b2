"""Character n-gram models of the training text, which show what a score is worth."""

import logging
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.text.kneser_ney import CharacterModel
from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_json

log = logging.getLogger(__name__)

KNESER_NEY = "Kneser-Ney 5-gram"
ORDERS = {"unigram": 1, KNESER_NEY: 5}
DESCRIPTION_FILE, BASELINES_FORMAT = "baselines.json", 1
MOST_CHARACTERS = 25_000_000  # About 2.5 GB while they are counted.


def text_of(conversation: Conversation) -> str:
    """The transcript without its empty last line, for which an n-gram model has its end token."""
    return conversation.transcript()[:-1]


def learn_baselines(settings: object, inputs: Mapping[str, Any], out: Path) -> None:
    train = inputs["parsed.train"]
    total = sum(len(conversation.transcript()) for conversation in train)
    texts = list(map(text_of, islice(train, 0, None, -(-total // MOST_CHARACTERS))))
    for order in ORDERS.values():
        arrays: dict[str, Any] = CharacterModel.estimate(texts, order).arrays
        np.savez(out / f"{order}.npz", **arrays)
    used = sum(map(len, texts)) + len(texts)
    write_json(out / DESCRIPTION_FILE, {"format": BASELINES_FORMAT, "characters": used})
    log.info(f"the baselines have learned from {used:,} of {total:,} characters")


def open_baselines(folder: Path) -> dict[str, CharacterModel]:
    check_format(read_json(folder / DESCRIPTION_FILE)["format"], BASELINES_FORMAT, folder)
    models = {}
    for name, order in ORDERS.items():
        with np.load(folder / f"{order}.npz") as arrays:
            models[name] = CharacterModel(arrays)
    return models
