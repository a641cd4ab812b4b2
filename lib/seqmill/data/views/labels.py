"""A transcript or a translation as characters or subwords."""

from typing import Any, ClassVar

import numpy as np

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.text.settings import BpeJob, UnitsJob
from seqmill.data.views.view import View
from seqmill.errors import UserError


class Labels(View):
    """`labels` are the ids of the units, which CTC can spell in `frames_needed` frames."""

    side: ClassVar[str] = "text"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.text.units import Units

        self.units, self._text = Units.open(assets["units"]), settings.text

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        bpe = settings.bpe and BpeJob(**dict(settings.bpe))
        job = UnitsJob(text=settings.text, bpe=bpe, side=cls.side)
        return {"units": Preparation("units", "seqmill.data.text.units:learn_units", job)}

    @classmethod
    def check(cls, settings: Any) -> None:
        language_model = settings.language_model
        if settings.bpe and language_model and language_model.unit == "characters":
            raise UserError("`language_model.unit: characters` does not go with `bpe`")

    def encode(self, item: Utterance) -> Example:
        labels = self.units.encode(self._text.apply(item.text_of(self.side)))
        blanks = np.count_nonzero(labels[1:] == labels[:-1])  # One between two equal labels.
        return {"labels": labels, "frames_needed": np.array([len(labels) + blanks], np.int32)}


class TranslationLabels(Labels):
    side = "translation"
