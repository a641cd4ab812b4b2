"""Runs both passes, and reports what they left out."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.dialogue.dumps.comments import BAD_LINE, Dump
from seqmill.data.corpora.dialogue.dumps.runs import groups_of_threads
from seqmill.data.corpora.dialogue.dumps.scan import Scan
from seqmill.data.corpora.dialogue.dumps.threads import conversations_of
from seqmill.data.corpora.format import Workspace
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.wording import counted

log = logging.getLogger(__name__)

_DUMP_NAME = re.compile(r"(RC_[\d-]+|\w+_comments)(\.(jsonl?|ndjson|gz|bz2|xz|zst))*")


def read_dumps(
    given: Sequence[Path], scan: Scan, min_length: int, workspace: Workspace
) -> Iterator[Conversation]:
    listed, skipped = {path: list_files(path) for path in given}, workspace.skipped
    paths = list(dict.fromkeys(path for paths in listed.values() for path in paths))
    with TemporaryDirectory(prefix="reddit-", dir=workspace.scratch) as folder:
        scanned = scan.all(paths, Path(folder), workspace)
        by_file = {dump.path: dump for dump, _ in scanned}
        for named, within in listed.items():
            _require_comments(named, [by_file[path] for path in within])
        for dump in by_file.values():
            _report(dump, workspace)

        passed = sum(dump.subreddits.total() for dump in by_file.values())
        read = sum(dump.comments for dump in by_file.values())
        log.info(
            f"{passed:,} of {counted(read, 'comment')} passed the filters; following their replies"
        )
        for comments in groups_of_threads([run for _, runs in scanned for run in runs]):
            yield from conversations_of(comments, min_length, skipped)
    skipped += Counter()  # Removes the reasons that never applied.
    if skipped["comment in no conversation"] == passed:
        log.warning("no conversation is left: loosen `comments` or `min_conversation_length`")


def _require_comments(named: Path, dumps: Sequence[Dump]) -> None:
    """A folder may also hold checksums and submissions, but not only those."""
    if not any(dump.comments for dump in dumps):
        raise UserError(_no_comments(dumps[0]) if dumps else f"{named} holds no file.")


def _no_comments(dump: Dump) -> str:
    if dump.submissions:
        return (
            f"{dump.path} holds submissions, and a dump of comments is needed. Those are named "
            "RC_<month> or <subreddit>_comments."
        )
    fault = f" ({dump.first_fault})" if dump.first_fault else ""
    return (
        f"{dump.path} holds no comment{fault}. A dump has one JSON object a line, with `id`, "
        "`parent_id`, `subreddit` and `body`."
    )


def _report(dump: Dump, workspace: Workspace) -> None:
    if not dump.comments:
        if _DUMP_NAME.fullmatch(dump.path.name):  # Skipping it would lose a month unnoticed.
            raise UserError(f"{_no_comments(dump)} Get the file again, or move it away.")
        log.warning(f"a file is skipped: {_no_comments(dump)}")
        workspace.skipped["file without comments"] += 1
        return
    if bad := dump.skipped[BAD_LINE]:
        log.warning(f"{dump.path} has {counted(bad, 'bad line')}. The first is {dump.first_fault}")
    workspace.skipped.update(dump.skipped)
    workspace.tallies["subreddits"].update(dump.subreddits)
