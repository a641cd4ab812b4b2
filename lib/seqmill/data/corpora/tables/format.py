"""What all formats that read a table share."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from seqmill.data.corpora.format import RecordFormat, Workspace
from seqmill.data.corpora.tables.columns import Row, Wanted
from seqmill.data.corpora.tables.delimited import Delimited
from seqmill.data.corpora.tables.json_rows import json_rows
from seqmill.errors import UserError
from seqmill.files.kinds import PARQUET_MAGIC, refuse_other_format
from seqmill.files.lines import read_blocks
from seqmill.files.streams import list_files, open_binary
from seqmill.settings import File

Kind = Literal["parquet", "json", "delimited"]

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"([^"\\]|\\.)*"\s*:|\s*\[\s*\]\s*\Z')
_TABLE_NAME = re.compile(r"\.(parquet|csv|tsv|txt|jsonl?|ndjson)(\.(gz|bz2|xz|zst|zip))?$", re.I)
_NO_TABLE = re.compile(r"(dataset_(infos?|dict)\.json|state\.json|readme\.|licen[sc]e\.)", re.I)
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|validation|test)(?![a-z])")


class TableFormat(RecordFormat):
    """A part whose items are the rows of tables."""

    every_file_counts: ClassVar[bool] = False
    """Whether a folder's files are read whatever their suffix."""

    file: File
    """CSV, TSV, JSON or Parquet. A folder or a pattern gives several."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """The character between cells. If unset, it is a tab, but with named columns `;`, `,` and `|`
    are detected too."""
    quoted: bool | None = None
    """Whether `"` encloses cells, as in CSV. Quoted cells may hold line breaks. If unset,
    tab-separated text keeps its quotation marks, unless the first 1,000 lines that have any look
    quoted by a spreadsheet."""
    header: bool | None = None
    """Whether the first row is a header, when columns are given by number. If unset, it is taken as
    one, with a warning, if it holds only usual names of columns or languages. With `false`, it is
    not taken for a title either."""

    @property
    def keeps_blank_rows(self) -> bool:
        """In a split that is only decoded, even a blank row gets its output."""
        return not self.has_references

    def tables(self) -> list[Path]:
        """The table files. In a folder, only those with a table's suffix count."""
        path = self.file.local
        files = list_files(path)
        if path.is_dir():
            files = [file for file in files if not _NO_TABLE.match(file.name)]
            files = [f for f in files if self.every_file_counts or _TABLE_NAME.search(f.name)]
        if not files:
            raise UserError(f"{path} holds no table. Name its files, as in `{path}/train-*`.")
        return files

    def kind_of(self, path: Path) -> Kind:
        with open_binary(path) as stream:
            if re.match(PARQUET_MAGIC + rb"[\0-\x1f]", stream.peek()):
                return "parquet"
        head = next(read_blocks(path, self.encoding), "")
        refuse_other_format(path, head)
        return "json" if _JSON_START.match(head) else "delimited"

    def rows(self, path: Path, columns: Sequence[Wanted], workspace: Workspace) -> Iterator[Row]:
        kind = self.kind_of(path)
        if kind == "parquet":
            from seqmill.data.corpora.tables import parquet  # Planning needs no pyarrow.

            return parquet.parquet_rows(path, columns, workspace.on_broken)
        if kind == "json":
            return json_rows(path, self.encoding, columns, workspace.on_broken)
        dialect = self.encoding, self.delimiter, self.quoted, self.header
        return Delimited(path, *dialect, columns, workspace, self.keeps_blank_rows).rows()

    def all_rows(self, columns: Sequence[Wanted], workspace: Workspace) -> Iterator[Row]:
        paths = self.tables()
        warn_of_mixed_splits(paths, workspace)
        for path in paths:
            yield from self.rows(path, columns, workspace)


def warn_of_mixed_splits(paths: Sequence[Path], workspace: Workspace) -> None:
    names = [found[0] for path in paths if (found := _SPLIT_NAME.search(path.name))]
    if len(set(names)) > 1:
        workspace.warn("one part reads files of different splits", ", ".join(sorted(set(names))))
