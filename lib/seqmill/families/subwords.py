"""The preparation that learns subwords, which several families share."""

from pathlib import Path
from typing import Any

from seqmill.data.text.settings import BpeJob
from seqmill.families.family import Preparation


def bpe_preparation(job: BpeJob) -> Preparation:
    return Preparation("bpe", _learn_bpe, job, step="bpe")


def _learn_bpe(job: BpeJob, inputs: Any, out: Path) -> None:
    from seqmill.data.text.bpe import learn_bpe

    learn_bpe(job, inputs, out)
