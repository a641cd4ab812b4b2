"""The comments of one dump, a block at a time."""

import codecs
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES
from seqmill.files.lines import MAX_LINE_CHARS, read_blocks
from seqmill.files.streams import open_binary

COMMENT_PREFIX = "t1_"
BAD_LINE = "bad line"
# Give up on a file if it has no comment in this many lines.
LINES_TO_JUDGE_BY = 100


class Comment(msgspec.Struct, gc=False, kw_only=True):
    """The fields that are used. The decoder skips all others, and is fastest if these are in the
    same order as in the large dumps, which is alphabetical."""

    author: str = ""
    body: str
    id: str
    link_id: str = ""
    """The thread."""
    parent_id: str
    score: float
    subreddit: str


class _AnyEntry(msgspec.Struct, gc=False):
    """A comment in any year's form, or a submission."""

    id: str
    subreddit: str = ""
    parent_id: str | int | None = None
    body: str | None = None
    title: str | None = None
    score: float | None = None
    ups: float | None = None
    downs: float | None = None
    author: str | None = None
    link_id: str | None = None

    def as_comment(self, body: str) -> Comment:
        parent = self.parent_id
        if isinstance(parent, int):  # Ids are numbers in base 36.
            parent = COMMENT_PREFIX + np.base_repr(parent, 36).lower()
        score = (self.ups or 0) - (self.downs or 0) if self.score is None else self.score
        return Comment(
            author=self.author or "",
            body=body,
            id=self.id,
            link_id=self.link_id or "",
            parent_id=parent or "",
            score=score,
            subreddit=self.subreddit,
        )


_decode_block = msgspec.json.Decoder(Comment, strict=False).decode_lines
_decode_entry = msgspec.json.Decoder(_AnyEntry, strict=False).decode


@dataclass
class Dump:
    """One file, and counts of the lines read so far: comments, submissions, and those skipped."""

    path: Path
    encoding: str | None
    stored_bytes_read: int = 0
    comments: int = 0
    submissions: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    subreddits: Counter[str] = field(default_factory=Counter)
    first_fault: str = ""

    @property
    def lines(self) -> int:
        return self.comments + self.skipped[BAD_LINE]

    def _note_bad_line(self, fault: str) -> None:
        self.skipped[BAD_LINE] += 1
        self.first_fault = self.first_fault or f"non-empty line {self.lines:,}: {fault}"

    def blocks(self) -> Iterator[list[Comment]]:
        for across, within in self._whole_lines():
            comments = self._decoded(across) + self._decoded(within)
            if not self.comments and self.lines >= LINES_TO_JUDGE_BY:
                return
            yield comments

    def _decoded(self, lines: bytes | memoryview) -> list[Comment]:
        try:
            comments = _decode_block(lines)
        except (ValueError, RecursionError):
            return list(self._line_by_line(lines))
        self.comments += len(comments)
        return comments

    def _line_by_line(self, block: bytes | memoryview) -> Iterator[Comment]:
        for padded in bytes(block).split(b"\n"):
            # Some dumps have runs of zero bytes, and joined files keep their byte order marks.
            if not (line := padded.strip(b"\0 \t\r").removeprefix(codecs.BOM_UTF8)):
                continue
            try:
                entry = _decode_entry(line)
            except (ValueError, RecursionError) as error:
                self._note_bad_line(str(error))
                continue
            if entry.body is None:
                self.submissions += entry.title is not None
                self._note_bad_line("it has no `body`")
            else:
                self.comments += 1
                yield entry.as_comment(entry.body)

    def _whole_lines(self) -> Iterator[tuple[bytes, bytes | memoryview]]:
        """For each block read: the line that spans from the previous block, and a view of the
        block's other complete lines."""
        rest = b""
        for data in self._utf8():
            if not (start := data.find(b"\n") + 1):
                if len(rest := rest + data) > MAX_LINE_CHARS:
                    raise UserError(
                        f"{self.path} has a line of over {MAX_LINE_CHARS:,} bytes. A dump "
                        "has one JSON comment a line."
                    )
                continue
            end = data.rfind(b"\n") + 1
            yield rest + data[:start], memoryview(data)[start:end]
            rest = data[end:]
        if rest:
            yield rest, b""

    def _utf8(self) -> Iterator[bytes]:
        with open_binary(self.path, self._note_read) as stream:
            is_utf16 = stream.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if not (self.encoding or is_utf16):
                yield from iter(partial(stream.read, BLOCK_BYTES), b"")
                return
        yield from map(str.encode, read_blocks(self.path, self.encoding))

    def _note_read(self, size: int) -> None:
        self.stored_bytes_read += size


def columns_of(comments: list[Comment]) -> pa.RecordBatch:
    text = pa.string()
    return pa.record_batch(
        {
            "author": pa.array([comment.author for comment in comments], text),
            "body": pa.array([comment.body for comment in comments], text),
            "id": pa.array([comment.id for comment in comments], text),
            "link_id": pa.array([comment.link_id for comment in comments], text),
            "parent_id": pa.array([comment.parent_id for comment in comments], text),
            "score": pa.array([comment.score for comment in comments], pa.float64()),
            "subreddit": pa.array([comment.subreddit for comment in comments], text),
        }
    )
