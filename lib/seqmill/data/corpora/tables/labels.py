"""Labels and ratings, however a table writes them."""

import re

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", re.ASCII)


def number_of(text: str) -> float | None:
    """The value of `3`, `-0.5` or `-0,5`, and None for all that is no number."""
    text = text.strip().replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def plain_label(text: str) -> str:
    """One spelling for a label: `4.0` and `+4` are `4`."""
    number = number_of(text)
    if number is None:
        return " ".join(text.split())
    return str(int(number)) if number.is_integer() else str(number)
