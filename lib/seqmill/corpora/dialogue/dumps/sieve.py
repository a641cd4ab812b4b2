"""The rules for comments, applied to whole columns."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from seqmill.corpora.dialogue.dumps.comments import Comment, columns_of
from seqmill.corpora.dialogue.reddit_rules import CommentRules

LENGTH, SUBREDDIT, SUBSTRING = "comment's length", "subreddit", "blacklisted substring"
# A user's profile is a subreddit with this prefix and the user's name.
PROFILE_PREFIX = "u_"

_SPACES = re.compile(r"[ \t\r\n]{2,}|[\t\r\n]")
_CHANGED_BY_CLEANING = r"[\t\r\n^\\&]|  "


def cleaned(body: str) -> str:
    body = _SPACES.sub(" ", body).replace("^", "").replace("\\", "")
    return body.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


class Sieve:
    """Counts what it holds back in `skipped`, and what passes in `subreddits`."""

    def __init__(self, rules: CommentRules, skipped: Counter[str], subreddits: Counter[str]):
        self._rules, self._skipped, self._subreddits = rules, skipped, subreddits
        self._blacklisted = "|".join(map(_literal, rules.substring_blacklist))
        # Cleaning can make a body too short only if it touches its start. So one search of each
        # body finds the few that need a closer look, and the rest are cleaned when they are used.
        may_shrink = rf"^(?s:.{{0,{rules.min_length - 1}}})(?:{_CHANGED_BY_CLEANING})"
        self._doubtful = "|".join(filter(None, [may_shrink, self._blacklisted]))

    def by_length(self, comments: list[Comment]) -> pa.RecordBatch:
        """The first rule, which spares many comments the conversion to columns."""
        shortest, longest = self._rules.min_length, self._rules.max_length
        fitting = [comment for comment in comments if shortest <= len(comment.body) <= longest]
        self._skipped[LENGTH] += len(comments) - len(fitting)
        return columns_of(fitting)

    def by_content(self, comments: pa.RecordBatch) -> pa.RecordBatch:
        comments = self._of_wanted_subreddits(comments)
        comments = comments.filter(self._has_good_body(comments["body"]))
        counts = pc.value_counts(comments["subreddit"])
        for name, count in zip(*(column.to_pylist() for column in counts.flatten()), strict=True):
            is_profile = name.startswith(PROFILE_PREFIX)
            self._subreddits[PROFILE_PREFIX + "*" if is_profile else " ".join(name.split())] += (
                count
            )
        return comments.drop_columns("subreddit")

    def _of_wanted_subreddits(self, comments: pa.RecordBatch) -> pa.RecordBatch:
        before, rules = len(comments), self._rules
        if rules.subreddit_whitelist:
            listed = pc.is_in(comments["subreddit"], pa.array(rules.subreddit_whitelist))
            comments = comments.filter(listed)
        if rules.subreddit_blacklist:
            listed = pc.is_in(comments["subreddit"], pa.array(rules.subreddit_blacklist))
            comments = comments.filter(pc.invert(listed))
        self._skipped[SUBREDDIT] += before - len(comments)
        return comments

    def _has_good_body(self, bodies: pa.Array) -> pa.Array:
        is_good = ~pc.match_substring_regex(bodies, self._doubtful).to_numpy(zero_copy_only=False)
        (doubtful,) = (~is_good).nonzero()
        if self._blacklisted:
            found = pc.match_substring_regex(bodies.take(doubtful), self._blacklisted)
            self._skipped[SUBSTRING] += found.true_count
            doubtful = doubtful[~found.to_numpy(zero_copy_only=False)]
        shortest = self._rules.min_length
        long_enough = [len(cleaned(body)) >= shortest for body in bodies.take(doubtful).to_pylist()]
        self._skipped[LENGTH] += long_enough.count(False)
        is_good[doubtful] = long_enough
        return pa.array(is_good)


def _literal(text: str) -> str:
    """A pattern for RE2, whose escapes are not Python's."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)
