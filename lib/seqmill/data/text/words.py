"""Penn Treebank tokenization, with spellings normalised for looking up word vectors."""

import unicodedata

import regex

BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}

_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": " `", "“": " `` ", "”": " '' ", "…": "...", "—": " -- ", "–": " -- "}
)
_OPENING_QUOTE = regex.compile(r'(?<![^\s(\[{])"')
_CLITIC = regex.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b(?!-)", regex.IGNORECASE)
_WORD = regex.compile(
    r"""
      \p{Han}                                   # Written without spaces: a word each.
    | '(?i:s|re|ve|ll|d|m)\b
    | (?:\p{L}\.){2,} | (?:Mrs?|Ms|Dr|Jr|St|vs)\.
    | [\w--\p{Han}]+ (?: (?:[-/'&]|(?<=\d)[.,:](?=\d)) [\w--\p{Han}]+ )*
    | \.{2,} | -{2,} | `` | '' | \*+
    | (?!\s)\X                                  # Any other sign, or a whole emoji.
    """,
    regex.VERBOSE | regex.VERSION1,
)


def split_words(sentence: str) -> list[str]:
    """Punctuation and English clitics stand apart: `isn't.` gives `is`, `n't` and `.`."""
    text = unicodedata.normalize("NFC", sentence).translate(_TYPOGRAPHY)
    for escape, bracket in BRACKETS.items():
        text = text.replace(escape, bracket)
    text = _OPENING_QUOTE.sub(" `` ", _unescaped(text)).replace('"', " '' ")
    return _WORD.findall(_CLITIC.sub(r" \1", text))


def spelling(word: str) -> str:
    """A treebank's word as running text has it: `-LRB-` is `(`, and `1\\/2` is `1/2`."""
    return BRACKETS.get(word.upper()) or unicodedata.normalize("NFC", _unescaped(word))


def _unescaped(text: str) -> str:
    return text.replace("\\/", "/").replace("\\*", "*")
