"""Reading text files by lines. Only a line feed ends a line, and undecodable bytes are errors."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES
from seqmill.files.kinds import refuse_any_binary, refuse_known_binary, refuse_web_page
from seqmill.files.streams import open_binary

MAX_LINE_CHARS = 16_000_000

# All that `str.splitlines` breaks at, with tabs, NULs and the byte order marks of joined files.
BREAKS = "\t\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029\0\ufeff"
_BREAK = re.compile(f"[{BREAKS}]")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # Before UTF-16's mark, which is a prefix of this one.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")


def check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise UserError(
            f"`{name}` is not a known text encoding. Usual ones are windows-1252 and latin-1."
        ) from None
    return name


Encoding = Annotated[str, AfterValidator(check_encoding)]


def one_line(text: str) -> str:
    """The text with nothing that any tool takes for a line or column break, and no outer space."""
    return (text if text.isprintable() else _BREAK.sub(" ", text)).strip()


def read_lines(
    path: Path, encoding: str | None = None, *, keep_blank_end: bool = False
) -> Iterator[str]:
    """The file's lines without their ends. Blank lines at the end are left out unless asked for.

    `encoding` is for a file that is not Unicode; see `read_blocks`.
    """
    held: list[str] = []  # Blank lines, until it is known whether text follows them.
    for lines in _split_blocks(path, encoding):
        end = len(lines)
        while end and not keep_blank_end and not lines[end - 1].strip():
            end -= 1
        if end:
            yield from held
            yield from lines[:end]
            held = []
        held += lines[end:]


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The file's text in pieces of about a megabyte, without a byte order mark.

    A file that has such a mark, or starts with UTF-8 beyond ASCII, is read as Unicode whatever
    `encoding` says, so that one setting serves a corpus in which only some files are Latin-1. If
    its lines end in carriage returns alone, those become line feeds.
    """
    with open_binary(path) as stream:
        head = stream.read(BLOCK_BYTES)
        refuse_known_binary(path, head)
        encoding = _encoding_of(head, encoding)
        if not codecs.lookup(encoding).name.startswith(("utf-16", "utf-32", "iso2022")):
            refuse_any_binary(path, head)
        data, line = chain([head], iter(lambda: stream.read(BLOCK_BYTES), b"")), 1
        try:
            for text in _as_plain_text(codecs.iterdecode(data, encoding), path):
                yield text
                line += text.count("\n")
        except UnicodeError as error:
            raise _undecodable(path, line, encoding, error) from error


def read_text(path: Path, encoding: str | None, max_chars: int) -> str:
    """The whole text, for the formats that are small by nature and cannot be streamed."""
    blocks, size = [], 0
    for block in read_blocks(path, encoding):
        blocks.append(block)
        if (size := size + len(block)) > max_chars:
            raise UserError(
                f"{path} is over the limit of {max_chars:,} characters for its format. "
                "Divide it into several parts."
            )
    return "".join(blocks)


def declared_encoding(path: Path, declaration: re.Pattern[bytes] = _XML_DECLARATION) -> str | None:
    """The encoding that the file names near its start, by default in an XML declaration."""
    with open_binary(path) as stream:
        found = declaration.search(stream.peek())
    try:
        name = codecs.lookup(check_encoding(found[1].decode())).name if found else None
    except UserError:  # Such as the word CHARSET, left over from a template.
        return None
    # If the declaration was readable as ASCII, the file is not UTF-16, whatever it declares.
    return None if name and name.startswith("utf") else name


def _split_blocks(path: Path, encoding: str | None) -> Iterator[list[str]]:
    rest, count = "", 0
    for block in read_blocks(path, encoding):
        text = rest + block
        if len(text) > MAX_LINE_CHARS and text.find("\n", 0, MAX_LINE_CHARS + 1) < 0:
            raise UserError(
                f"{path}, line {count + 1}: longer than the limit of {MAX_LINE_CHARS:,} "
                "characters. Check that this is a text file whose lines end in line feeds."
            )
        *lines, rest = text.replace("\r\n", "\n").split("\n")
        count += len(lines)
        yield lines
    if rest:
        yield [rest.removesuffix("\r")]


def _as_plain_text(blocks: Iterator[str], path: Path) -> Iterator[str]:
    first = next(blocks, "").removeprefix("\ufeff")
    refuse_web_page(path, first)
    if _ends_lines_in_carriage_returns(first):
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        yield from map(newlines.decode, chain([first], blocks))
        yield newlines.decode("", final=True)
    else:
        yield from chain([first], blocks)


def _ends_lines_in_carriage_returns(head: str) -> bool:
    """Whether lines end in CR alone, as in classic Mac OS and Excel's "CSV (Macintosh)". An editor
    may have added a final line feed. A single CR is taken for a stray one within a line."""
    if head.endswith("\n"):
        head = head.rstrip("\r\n")
    return "\n" not in head and head.count("\r") > 1


def _encoding_of(head: bytes, configured: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    return "utf-8" if not configured or _is_utf8(head) else check_encoding(configured)


def _is_utf8(head: bytes) -> bool:
    """Whether it is UTF-8 beyond ASCII. A full block may end inside a character."""
    try:
        text, _ = codecs.utf_8_decode(head, "strict", len(head) < BLOCK_BYTES)
    except UnicodeDecodeError:
        return False
    return not text.isascii()


def _undecodable(path: Path, line: int, encoding: str, error: UnicodeError) -> UserError:
    found = "the text"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "ignore").count("\n")
        found = f"the byte 0x{error.object[error.start]:02x}"
    return UserError(
        f"{path}, line {line}: {found} is not valid {encoding.upper()}. If the whole file has "
        "another encoding, set `encoding` (for Western European text, `encoding: windows-1252` or "
        "`encoding: latin-1`). Otherwise fix that line."
    )
