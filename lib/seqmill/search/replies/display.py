"""A reply as a person should see it."""

import html
import re

_ENTITY = re.compile(r"&#?\w{1,32};", re.ASCII)
_UNFINISHED_ENTITY = re.compile(r"&#?\w{0,32}\Z", re.ASCII)
_CONTROL = re.compile("[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")  # Those that are no white space.


def displayed(text: str, *, is_whole: bool = True) -> str:
    """One line, with HTML entities decoded, and nothing that a terminal would take as a command.

    Of a text that is still growing, it gives a start of what the whole will give.
    """
    if not is_whole:
        text = _UNFINISHED_ENTITY.sub("", text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return " ".join(_CONTROL.sub("", text).split())
