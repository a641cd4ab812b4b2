"""The settings of the preparations of pretrained models. Planning reads them."""

from typing import Literal

from seqmill.data.text.normalization import Normalization
from seqmill.settings import File, Settings

Purpose = Literal["speech", "speech translation", "translation", "classes", "dialogue"]


class PretrainedJob(Settings):
    task: Purpose
    folder: File | None = None


class AlphabetJob(Settings):
    text: Normalization = Normalization()
