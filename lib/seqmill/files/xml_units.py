"""Streams large XML files, one translation unit at a time. External DTDs are never fetched."""

import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers.expat import ErrorString

from seqmill.errors import UserError
from seqmill.files.kinds import refuse_other_format
from seqmill.files.lines import MAX_LINE_CHARS, declared_encoding, read_blocks

MAX_UNIT_CHARS = MAX_LINE_CHARS
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_CONTROLS = re.compile(r"[\0-\x08\v\f\x0e-\x1f]")  # XML forbids them, yet exports have them.


def read_units(
    path: Path, encoding: str | None, tags: Container[str], format_name: str
) -> Iterator[tuple[Element, list[Element]]]:
    """Yield each element with one of these tags, together with its ancestors, root first.

    Namespaces are stripped from tags. The ancestors have their attributes, but no other content.
    """
    parser: Any = XMLPullParser(["start", "end"])
    parents: list[Element] = []
    pending_chars = 0
    try:
        for index, block in enumerate(read_blocks(path, encoding or declared_encoding(path))):
            if index == 0:
                refuse_other_format(path, block, format_name)
            parser.feed(_CONTROLS.sub(" ", block if index else block.lstrip()))
            pending_chars += len(block)
            for event, element in parser.read_events():
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    parents.append(element)
                elif parents.pop().tag in tags and parents:
                    yield element, parents
                    for parent in parents:  # Otherwise the whole tree would stay in memory.
                        del parent[:]
                    pending_chars = 0
            if pending_chars > MAX_UNIT_CHARS:
                raise UserError(
                    f"{path}: no translation unit ends within the limit of "
                    f"{MAX_UNIT_CHARS:,} characters. Check that this is a `{format_name}` file."
                )
        parser.close()
    except ParseError as error:
        raise UserError(
            f"{path}, line {error.position[0]}: not well-formed XML ({ErrorString(error.code)}). "
            "Fix that line, or export the file again."
        ) from error
