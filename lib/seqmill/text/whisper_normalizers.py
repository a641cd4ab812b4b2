"""Whisper's text normalisers (Radford et al. 2023, appendix C), for scoring any recogniser."""

from collections.abc import Callable
from functools import cache
from typing import Literal

from seqmill.own_code import import_extra
from seqmill.text.normalization import Normalization, tidy

NormalizerName = Literal["whisper-english", "whisper-basic"]


class ScoreNormalization(Normalization):
    normalizer: NormalizerName | None = None
    """One of Whisper's normalisers, after the other changes. Both drop case, punctuation and
    whatever stands in brackets. The English one also unifies numbers and spellings."""

    def apply(self, text: str) -> str:
        text = super().apply(text)
        return tidy(_normalizer(self.normalizer)(text)) if self.normalizer else text


@cache
def _normalizer(name: NormalizerName) -> Callable[[str], str]:
    kind = name.removeprefix("whisper-")
    module = import_extra(f"whisper_normalizer.{kind}", "pretrained", f"the normalizer `{name}`")
    return module.EnglishTextNormalizer() if kind == "english" else module.BasicTextNormalizer()
