"""The normalisation of transcripts."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

from seqmill.settings import Settings
from seqmill.text.scripts import DOTLESS_I, evident_language, primary_language

APOSTROPHES = "'\u2019"


class _WithoutPunctuation(dict[int, str]):
    """A table for `str.translate` that classifies each character when it is first looked up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_punctuation = unicodedata.category(character).startswith("P")
        self[code] = "'" if character in APOSTROPHES else " " if is_punctuation else character
        return self[code]


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def tidy(text: str) -> str:
    """The text with composed accents (NFC) and single spaces, whichever program wrote it."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


class Normalization(Settings):
    """Changes to text, which is also made `tidy`."""

    case: Literal["keep", "lower", "upper"] = "keep"
    """The case of all letters."""
    strip_punctuation: bool = False
    """Replace punctuation by spaces, except for apostrophes within words."""
    drop_words: tuple[str, ...] = ()
    """Words to leave out, in any case, such as `[noise]` or `uh`."""
    language: str | None = None
    """The text's language code. With `tr` or `az`, `case` pairs `I` with `ı`, and `İ` with `i`."""

    def apply(self, text: str) -> str:
        words = self._kept(tidy(self._cased(text)).split())
        if self.strip_punctuation:
            pieces = " ".join(words).translate(_WITHOUT_PUNCTUATION).split()
            words = self._kept([word for piece in pieces if (word := piece.strip("'"))])
        return " ".join(words)

    def casing_warning(self, texts: Sequence[str]) -> str | None:
        """A warning if `case` would corrupt these texts, because they look Turkish."""
        if self.case == "keep" or self.language or evident_language(texts) != "tr":
            return None
        return (
            "the text looks Turkish, in which `I` pairs with `ı`. Beside `case`, set `language: tr`"
        )

    def _cased(self, text: str) -> str:
        if self.case == "keep":
            return text
        has_dotless_i = self.language is not None and primary_language(self.language) in DOTLESS_I
        if self.case == "upper":
            return (text.replace("i", "İ") if has_dotless_i else text).upper()
        if has_dotless_i:
            text = unicodedata.normalize("NFC", text).replace("I", "ı")
        # Python lowers `İ` to `i` and a combining dot, which no writer of any language types.
        return text.lower().replace("i\u0307", "i")

    def _kept(self, words: list[str]) -> list[str]:
        dropped = {word.casefold() for word in self.drop_words}
        return [word for word in words if word.casefold() not in dropped] if dropped else words
