"""Phrases that messages share."""


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun, as in "1 item" and "1,200 items".

    Give `plural` where adding an s is not enough: `counted(n, "job is", "jobs are")`.
    """
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
