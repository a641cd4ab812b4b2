"""What the script of a text says about its language, as far as scoring and casing depend on it."""

from collections.abc import Sequence

import regex

LINES_SAMPLED = 2000

UNSPACED = frozenset({"zh", "yue", "ja", "th", "lo", "km", "my", "bo"})
"""Languages that are written without spaces between words."""
DOTLESS_I = frozenset({"tr", "az"})
"""Languages in which `I` pairs with `ı`, and `İ` with `i`."""

_SCRIPTS = {
    "zh": r"\p{Han}",
    "ja": r"\p{Hiragana}\p{Katakana}",
    "ko": r"\p{Hangul}",
    "th": r"\p{Thai}",
    "lo": r"\p{Lao}",
    "km": r"\p{Khmer}",
    "my": r"\p{Myanmar}",
    "bo": r"\p{Tibetan}",
}
_RUNS = {language: regex.compile(f"[{script}]+") for language, script in _SCRIPTS.items()}
_OTHER_WORD = regex.compile(rf"[\p{{L}}--[{''.join(_SCRIPTS.values())}]]+", regex.VERSION1)

_UNSPACED_SCRIPTS = "".join(script for code, script in _SCRIPTS.items() if code in UNSPACED)
_UNSPACED_SIGN = regex.compile(f"[{_UNSPACED_SCRIPTS}]")
_LETTER_OR_WORD = regex.compile(rf"(?=[{_UNSPACED_SCRIPTS}])\X|[^\s{_UNSPACED_SCRIPTS}]+")

# In code points. A word has about 2 in Chinese and Japanese, and 4 to 6 in the other scripts.
_LONGEST_MEAN_WORD = dict.fromkeys(UNSPACED, 7) | {"zh": 3, "ja": 3}

# Kana are over half of usual Japanese, and the dotless i is one letter in 20 of Turkish.
_LEAST_KANA, _LEAST_TURKISH_I = 0.1, 0.01

# FLORES, NLLB and Tatoeba name languages by three letters.
_TWO_LETTER_CODE = {
    **{"zho": "zh", "cmn": "zh", "jpn": "ja", "kor": "ko", "tha": "th", "lao": "lo", "khm": "km"},
    **{"mya": "my", "bod": "bo", "tur": "tr", "aze": "az", "azj": "az"},
}


def primary_language(code: str) -> str:
    """`zh` for `zh-TW`, `ZH_cn` and `zho_Hans`."""
    language = code.strip().lower().replace("_", "-").partition("-")[0]
    return _TWO_LETTER_CODE.get(language, language)


def evident_language(lines: Sequence[str]) -> str | None:
    """The language of `_SCRIPTS` that most of the lines are in, or `tr`, or None for any other.

    A character of these scripts weighs as much as a word of another, so that English names and
    terms in a Chinese text do not make it English.
    """
    text = "\n".join(lines[:: max(1, len(lines) // LINES_SAMPLED)])
    if text.isascii():
        return None
    counts = {language: sum(map(len, runs.findall(text))) for language, runs in _RUNS.items()}
    if sum(counts.values()) <= len(_OTHER_WORD.findall(text)):
        turkish = text.count("ı") + text.count("İ")
        return "tr" if turkish > _LEAST_TURKISH_I * len(text) else None
    if counts["ja"] > _LEAST_KANA * (counts["ja"] + counts["zh"]):
        counts["ja"] += counts.pop("zh")
    return max(counts, key=counts.__getitem__)


def split_unspaced(text: str) -> list[str]:
    """The words, where each letter of a script without spaces is one, together with its marks."""
    return _LETTER_OR_WORD.findall(text)


def mean_run(lines: Sequence[str]) -> float:
    """How many characters of scripts without spaces stand between two spaces, on average."""
    words = " ".join(lines[:: max(1, len(lines) // LINES_SAMPLED)]).split()
    lengths = [length for word in words if (length := len(_UNSPACED_SIGN.findall(word)))]
    return sum(lengths) / max(1, len(lengths))


def lacks_word_spaces(lines: Sequence[str]) -> bool:
    """Whether the text is in a script without spaces, and nobody has segmented it into words."""
    language = evident_language(lines)
    return language in UNSPACED and mean_run(lines) > _LONGEST_MEAN_WORD[language]


def is_segmented_otherwise(lines: Sequence[str], references: Sequence[str]) -> bool:
    """Whether the references are in a script without spaces, and the lines are cut into clearly
    longer or shorter pieces than they are."""
    if evident_language(references) not in UNSPACED:
        return False
    shorter, longer = sorted(map(mean_run, (lines, references)))
    return 0 < shorter < 0.75 * longer
