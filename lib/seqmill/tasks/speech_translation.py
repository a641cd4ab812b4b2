"""Translation of speech, scored as that of text."""

from collections.abc import Iterable
from typing import Any

from seqmill.data.corpora.speech.utterance import TranslatedUtterance
from seqmill.data.part import Assets
from seqmill.data.text.normalization import Normalization
from seqmill.tasks.task import refuse_stream
from seqmill.tasks.translation import Translation


class SpeechTranslation(Translation):
    item, side = TranslatedUtterance, "translation"
    scorer = "seqmill.scoring.speech_translation:score_utterances"
    quick_scorer = "seqmill.scoring.speech_translation:bleu_and_chrf"
    sections = {"text": Normalization(), **Translation.sections}
    meaningless = {}

    @classmethod
    def check(cls, settings: Any) -> None:
        refuse_stream(settings, "utterances")

    @classmethod
    def check_training_items(cls, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        getattr(settings, "text", Normalization()).check_casing(items)
