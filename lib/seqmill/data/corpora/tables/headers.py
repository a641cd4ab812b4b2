"""Whether the first row of a table is a header, where its columns are given by number."""

import re
from collections.abc import Sequence

from seqmill.data.corpora.tables.columns import Wanted

_NAMES_OF_SETTING = {
    "source_column": {"source", "src"},
    "target_column": {"target", "tgt", "trg", "translation", "reference", "ref"},
    "text_column": {"text", "sentence", "review", "tweet", "transcript", "transcription"},
    "label_column": {"label", "class", "rating", "sentiment"},
}
_OTHER_NAMES = {
    "id",
    "idx",
    "index",
    "prompt",
    "path",
    "audio",
    "score",
    "speaker",
    "input",
    "output",
}
_NAMES = _OTHER_NAMES.union(*_NAMES_OF_SETTING.values())
_LANGUAGE = re.compile(
    r"""(ar|ara|bg|bn|ca|cs|ces|da|de|deu|el|en|eng|es|spa|et|fa|fi|fin|fr|fra|he|hi|hin|hr|hu|id
    |is|it|ita|ja|jpn|ko|kor|lt|lv|nb|nl|nld|no|pl|pol|pt|por|ro|ru|rus|sk|sl|sv|swe|sw|ta|th|tr
    |tur|uk|ukr|ur|vi|zh|zho)([-_]([a-z]{2}|[a-z]{4}))?
    |arabic|chinese|czech|dutch|english|french|german|hindi|italian|japanese|korean|polish
    |portuguese|russian|spanish|turkish|ukrainian""",
    re.VERBOSE,
)


def heading(name: str) -> str:
    return name.strip().strip('"').strip().casefold()


def is_header(cells: Sequence[str], columns: Sequence[Wanted]) -> bool:
    """Whether a row looks like a header: the label's cell says `label` or the like, its first two
    cells are usual names such as `source` and `target`, or all are usual names of columns or
    languages."""
    numbers = [int(column.names[0]) for column in columns if column.setting == "label_column"]
    labels = (heading(cells[number - 1]) for number in numbers if number <= len(cells))
    if "label_column" in map(_setting_named, labels):
        return True
    headings = [name for name in map(heading, cells) if name]
    if len(headings) < 2 or len(set(headings)) < len(headings):
        return False
    return all(map(_is_name, headings)) or all(map(_setting_named, headings[:2]))


def misplaced_column(header: Sequence[str], columns: Sequence[Wanted]) -> str | None:
    """An error message if the header shows that a wanted column has another number, or else
    None."""
    settings = [_setting_named(heading(cell)) for cell in header]
    asked = [(column.setting, column.names[0]) for column in columns[:2]]
    is_default = asked == [("source_column", 1), ("target_column", 2)]
    if is_default and settings[:2] == ["target_column", "source_column"]:
        return f"it has `{header[0]}` before `{header[1]}`"
    for column in columns:
        number = int(column.names[0])
        # A number that points at the other side, or at a language, may be intended.
        if number <= len(header) and column.setting in settings:
            chosen = heading(header[number - 1])
            is_swapped = {column.setting, settings[number - 1]} == {"text_column", "label_column"}
            is_plausible = settings[number - 1] or _LANGUAGE.fullmatch(chosen)
            if is_swapped or not is_plausible or chosen == "id":
                named = header[settings.index(column.setting)]
                return f"`{column.setting}` is {number}, which is `{chosen}` and not `{named}`"
    return None


def _is_name(name: str) -> bool:
    return bool(_LANGUAGE.fullmatch(name)) or (
        all(
            word in _NAMES or _LANGUAGE.fullmatch(word) or word in ("1", "2")
            for word in re.split("[_.]", name)
        )
        and not name.isdecimal()
    )


def _setting_named(name: str) -> str | None:
    return next((setting for setting, names in _NAMES_OF_SETTING.items() if name in names), None)
