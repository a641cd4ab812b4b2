"""The settings of the preparations of pretrained models. Planning reads them."""

from typing import Literal

from seqmill.data.part import Preparation
from seqmill.data.text.normalization import Normalization
from seqmill.settings import File, Settings

Purpose = Literal[
    "speech", "speech translation", "translation", "classes", "dialogue", "prompts", "rescoring"
]


class PretrainedJob(Settings):
    task: Purpose
    folder: File | None = None


def taking_pretrained(purpose: Purpose, model: File | None) -> Preparation:
    take = "seqmill.data.pretrained.folder:take_pretrained"
    return Preparation(
        "pretrained-model", take, PretrainedJob(task=purpose, folder=model), reads=()
    )


class AlphabetJob(Settings):
    text: Normalization = Normalization()
