"""Runs both passes, and reports what they left out."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.dialogue.dumps.comments import BAD_LINE, Account
from seqmill.data.corpora.dialogue.dumps.runs import groups_of_threads
from seqmill.data.corpora.dialogue.dumps.scan import Scan
from seqmill.data.corpora.dialogue.dumps.threads import conversations_of
from seqmill.data.corpora.dialogue.reddit import Reddit
from seqmill.data.corpora.format import Workspace
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.wording import counted

log = logging.getLogger(__name__)

_DUMP_NAME = re.compile(r"(RC_[\d-]+|\w+_comments)(\.(jsonl?|ndjson|gz|bz2|xz|zst))*")


def read_dumps(part: Reddit, workspace: Workspace, skipped: Counter[str]) -> Iterator[Conversation]:
    listed = {dump.local: list_files(dump.local) for dump in part.dumps}
    paths = list(dict.fromkeys(path for paths in listed.values() for path in paths))
    with TemporaryDirectory(prefix="reddit-", dir=workspace.scratch) as folder:
        scan = Scan(part.comments.with_config(), part.encoding, part.max_bad_lines, Path(folder))
        scanned = scan.all(paths, workspace)
        accounts = {account.path: account for account, _ in scanned}
        for named, within in listed.items():
            _require_comments(named, [accounts[path] for path in within])
        for account in accounts.values():
            _report(account, workspace, skipped)

        passed = sum(account.subreddits.total() for account in accounts.values())
        read = sum(account.comments for account in accounts.values())
        log.info(
            f"{passed:,} of {counted(read, 'comment')} passed the filters; following their replies"
        )
        for comments in groups_of_threads([run for _, runs in scanned for run in runs]):
            yield from conversations_of(comments, part.min_conversation_length, skipped)
    skipped += Counter()  # Removes the reasons that never applied.
    if skipped["comment in no conversation"] == passed:
        log.warning("no conversation is left: loosen `comments` or `min_conversation_length`")


def _require_comments(named: Path, accounts: Sequence[Account]) -> None:
    """A folder may also hold checksums and submissions, but not only those."""
    if not any(account.comments for account in accounts):
        raise UserError(_no_comments(accounts[0]) if accounts else f"{named} holds no file.")


def _no_comments(account: Account) -> str:
    if account.submissions:
        return (
            f"{account.path} holds submissions, and a dump of comments is needed. Those are named "
            "RC_<month> or <subreddit>_comments."
        )
    fault = f" ({account.first_fault})" if account.first_fault else ""
    return (
        f"{account.path} holds no comment{fault}. A dump has one JSON object a line, with `id`, "
        "`parent_id`, `subreddit` and `body`."
    )


def _report(account: Account, workspace: Workspace, skipped: Counter[str]) -> None:
    if not account.comments:
        if _DUMP_NAME.fullmatch(account.path.name):  # Skipping it would lose a month unnoticed.
            raise UserError(f"{_no_comments(account)} Get the file again, or move it away.")
        log.warning(f"a file is skipped: {_no_comments(account)}")
        skipped["file without comments"] += 1
        return
    if bad := account.skipped[BAD_LINE]:
        log.warning(
            f"{account.path} has {counted(bad, 'bad line')}. The first is {account.first_fault}"
        )
    skipped.update(account.skipped)
    workspace.tallies["subreddits"].update(account.subreddits)
