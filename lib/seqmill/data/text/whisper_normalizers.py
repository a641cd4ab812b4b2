"""Normalisation for scoring, with Whisper's normalisers (Radford et al. 2023, appendix C)."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

import regex

from seqmill.data.text.normalization import Normalization, tidy, without_inner_punctuation
from seqmill.errors import UserError
from seqmill.own_code import import_extra

NormalizerName = Literal["whisper-english", "whisper-basic"]

# Soft hyphens, zero-width spaces, direction marks and the like, and the stroke that stretches an
# Arabic word. The two joiners stay, as Persian and Indic words are spelled with them.
_LAYOUT = regex.compile(r"(?V1)[\p{Default_Ignorable_Code_Point}\u0640--\u200c\u200d]")
# Ligatures, the positional forms of Arabic, and letters and digits of full or half width.
_OTHER_SHAPE = regex.compile(r"(?V1)[[\ufb00-\ufdff\ufe70-\uffdc]&&[\p{L}\p{N}]]+")
_APOSTROPHE = regex.compile(r"(?<=[\w\p{M}])[’‘ʼ´](?=\p{L})")

_ELLIPSIS = regex.compile(r"…|\.{2,}")
_LOOSE_ACCENT = regex.compile(r"(?<!\S)\p{Inherited}+")
_NOT_LATIN = regex.compile(r"(?V1)(?:[[\p{L}\p{M}]--[\p{Latin}\p{Common}\p{Inherited}]]\p{M}*)+")
_ACCENTED_WORD = regex.compile(r"(?V1)[\p{Latin}--\p{ASCII}]\S*")
_PRIVATE_USE = 0xF0000
_HIDDEN = regex.compile(r"[\U000F0000-\U0010FFFF]")


class ScoreNormalization(Normalization):
    normalizer: NormalizerName | None = None
    """One of Whisper's normalisers. Both drop case, punctuation and whatever stands in brackets.
    The English one also unifies numbers and spellings, and drops the accents of Latin letters."""

    def apply(self, text: str) -> str:
        text = plain_typography(text)
        if not self.normalizer:
            return super().apply(text)
        # Punctuation is left to the normaliser, which needs it to read `[noise]` and `$20.50`.
        # Case is not, as it would lower `İ` to two characters.
        lower = _lowering(self.language, self.drop_words)
        text = lower.apply(without_inner_punctuation(self._cased(text)))
        text = _english(text) if self.normalizer == "whisper-english" else _basic(text)
        return " ".join(self._kept(tidy(text).split()))

    def check_normalizer(self, references: Sequence[str]) -> None:
        """Refuse to drop the accents of a language in which they tell words apart."""
        if self.normalizer != "whisper-english":
            return
        text = tidy(" ".join(references))
        accented = _ACCENTED_WORD.findall(text)
        if len(accented) > 3 + len(text.split()) / 20:  # English borrows a few, such as `café`.
            raise UserError(
                f"{len(accented):,} words of the references have letters such as "
                f"`{accented[0][0]}`, whose accents the normaliser `whisper-english` would drop. "
                "For languages other than English, use `whisper-basic`."
            )


def plain_typography(text: str) -> str:
    """The text without the differences that only typesetting makes."""
    if text.isascii():
        return text
    text = _OTHER_SHAPE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return unicodedata.normalize("NFC", _APOSTROPHE.sub("'", _LAYOUT.sub("", text)))


def _basic(text: str) -> str:
    # It keeps all marks, and so also the accent that it makes of a sign such as `¨`.
    return _LOOSE_ACCENT.sub("", _normalizer("whisper-basic")(text))


def _english(text: str) -> str:
    """The normaliser deletes all marks, so that `й` is `и` and Hindi has no vowels. Letters that
    are not Latin therefore pass it as characters of private use, which it leaves alone."""

    def hidden(found: regex.Match) -> str:
        return "".join(chr(_PRIVATE_USE + ord(c)) if ord(c) < 0x20000 else c for c in found[0])

    text = _NOT_LATIN.sub(hidden, _ELLIPSIS.sub(" ", text))  # Of `...` it would leave a word `.`.
    text = _normalizer("whisper-english")(text)
    return _HIDDEN.sub(lambda found: chr(ord(found[0]) - _PRIVATE_USE), text)


@cache
def _lowering(language: str | None, drop_words: tuple[str, ...]) -> Normalization:
    return Normalization(case="lower", language=language, drop_words=drop_words)


@cache
def _normalizer(name: NormalizerName) -> Callable[[str], str]:
    kind = name.removeprefix("whisper-")
    module = import_extra(f"whisper_normalizer.{kind}", "pretrained", f"the normalizer `{name}`")
    if kind == "english":
        return module.EnglishTextNormalizer()
    return module.BasicTextNormalizer(preserve_marks=True)  # Most scripts write vowels as marks.
