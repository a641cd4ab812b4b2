"""Filters comments by `CommentRules`, on whole Arrow columns at a time."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqmill.data.corpora.dialogue.dumps.comments import Comment
from seqmill.data.corpora.dialogue.reddit_rules import CommentRules
from seqmill.files.lines import one_line

LENGTH, SUBREDDIT, SUBSTRING = "comment's length", "subreddit", "blacklisted substring"
# A user's profile is a subreddit with this prefix and the user's name.
PROFILE_PREFIX = "u_"

_SPACES = re.compile(r"[ \t\r\n]{2,}|[\t\r\n]")
_CHANGED_BY_CLEANING = r"[\t\r\n^\\&]|  "


def cleaned(body: str) -> str:
    return without_markup(_SPACES.sub(" ", body))


def without_markup(body: str) -> str:
    body = body.replace("^", "").replace("\\", "")
    return body.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


class Sieve:
    """Counts rejected comments in `skipped`, by reason, and accepted ones in `subreddits`."""

    def __init__(self, rules: CommentRules, skipped: Counter[str], subreddits: Counter[str]):
        self._rules, self._skipped, self._subreddits = rules, skipped, subreddits
        self._blacklisted = "|".join(map(_literal, rules.substring_blacklist))
        # Cleaning can make a body too short only if it touches its start. So one search of each
        # body finds the few that need a closer look, and the rest are cleaned when they are used.
        may_shrink = rf"^(?s:.{{0,{rules.min_length - 1}}})(?:{_CHANGED_BY_CLEANING})"
        self._doubtful = "|".join(filter(None, [may_shrink, self._blacklisted]))

    def by_length(self, comments: list[Comment]) -> list[Comment]:
        """Filter by length. This comes first, so that many comments need no conversion to
        columns."""
        shortest, longest = self._rules.min_length, self._rules.max_length
        fitting = [comment for comment in comments if shortest <= len(comment.body) <= longest]
        self._skipped[LENGTH] += len(comments) - len(fitting)
        return fitting

    def by_content(self, comments: pa.RecordBatch) -> np.ndarray:
        """The rows that pass the other rules."""
        passes = self._is_wanted(comments["subreddit"])
        is_doubtful = _flags(pc.match_substring_regex(comments["body"], self._doubtful))
        doubtful = np.flatnonzero(passes & is_doubtful)
        passes[doubtful] = self._is_good(comments["body"].take(doubtful))

        counts = pc.value_counts(comments["subreddit"].filter(passes))
        for name, count in zip(*(column.to_pylist() for column in counts.flatten()), strict=True):
            shown = PROFILE_PREFIX + "*" if name.startswith(PROFILE_PREFIX) else one_line(name)
            self._subreddits[shown] += count
        return np.flatnonzero(passes)

    def _is_wanted(self, subreddits: pa.Array) -> np.ndarray:
        rules, is_wanted = self._rules, np.ones(len(subreddits), bool)
        if rules.subreddit_whitelist:
            is_wanted &= _flags(pc.is_in(subreddits, pa.array(rules.subreddit_whitelist)))
        if rules.subreddit_blacklist:
            is_wanted &= ~_flags(pc.is_in(subreddits, pa.array(rules.subreddit_blacklist)))
        self._skipped[SUBREDDIT] += int((~is_wanted).sum())
        return is_wanted

    def _is_good(self, bodies: pa.Array) -> np.ndarray:
        is_good = np.ones(len(bodies), bool)
        if self._blacklisted:
            is_good &= ~_flags(pc.match_substring_regex(bodies, self._blacklisted))
            self._skipped[SUBSTRING] += int((~is_good).sum())
        shortest = self._rules.min_length
        is_long = [len(cleaned(body)) >= shortest for body in bodies.filter(is_good).to_pylist()]
        self._skipped[LENGTH] += is_long.count(False)
        is_good[np.flatnonzero(is_good)] = is_long
        return is_good


def _flags(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _literal(text: str) -> str:
    """A pattern for RE2, whose escapes are not Python's."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)
