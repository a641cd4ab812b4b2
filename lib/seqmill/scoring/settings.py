"""How translations are scored. Planning reads this."""

from typing import Literal

from seqmill.settings import Settings

Tokenizer = Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"]


class BleuSettings(Settings):
    tokenize: Tokenizer = "auto"
    """sacreBLEU's tokenizer for BLEU. `auto` chooses by the language of the references."""
    language: str | None = None
    """The references' language code. If unset, it is detected from their script."""
    lowercase: bool = False
    """Ignore case in BLEU and chrF, as TER always does."""
