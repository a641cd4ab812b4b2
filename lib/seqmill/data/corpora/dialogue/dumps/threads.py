"""Chooses one reply to each comment as chatbot-rnn does, vectorised over many threads."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.dialogue.dumps.comments import COMMENT_PREFIX
from seqmill.data.corpora.dialogue.dumps.sieve import without_markup

NONE = -1


def conversations_of(
    comments: pa.RecordBatch, min_length: int, skipped: Counter[str]
) -> Iterator[Conversation]:
    """The chains of chosen replies, by bucket and then in the order of their first comments."""
    parents, is_repeat = _parents(comments)
    replies = _chosen_replies(comments, parents)
    roots = np.flatnonzero((parents == NONE) & ~is_repeat)
    roots = roots[_is_long_enough(roots, replies, min_length)]
    roots = roots[np.argsort(comments["bucket"].to_numpy()[roots], kind="stable")]

    rows, ends = _chains(roots, replies)
    repeats = int(is_repeat.sum())
    skipped["repeated id"] += repeats
    skipped["comment in no conversation"] += len(comments) - repeats - len(rows)
    bodies = comments["body"].take(pa.array(rows, pa.int64())).to_pylist()
    threads, names = (comments[key].take(roots).to_pylist() for key in ("link_id", "id"))
    for start, end, thread, name in zip([0, *ends], ends, threads, names, strict=False):
        yield from Conversation.of(map(without_markup, bodies[start:end]), skipped, thread or name)


def _parents(comments: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """The row of each comment's parent, and whether an earlier row has the comment's own id."""
    count, text = len(comments), pa.string()
    names = pc.binary_join_element_wise(pa.scalar(COMMENT_PREFIX, text), comments["id"], "")
    numbers = pc.dictionary_encode(pa.concat_arrays([names, comments["parent_id"]]))
    own, of_parent = np.split(numbers.indices.to_numpy(), [count])
    first_rows = np.full(len(numbers.dictionary), count)
    np.minimum.at(first_rows, own, np.arange(count))
    is_repeat = first_rows[own] != np.arange(count)
    parents = first_rows[of_parent]
    return np.where((parents == count) | is_repeat, NONE, parents), is_repeat


def _chosen_replies(comments: pa.RecordBatch, parents: np.ndarray) -> np.ndarray:
    """The row of each comment's chosen reply: the last one by the author of the comment's parent,
    or else the first one with the highest score."""
    count, scores = len(comments), np.nan_to_num(comments["score"].to_numpy())
    replies = np.flatnonzero(parents != NONE)

    highest = np.full(count, -np.inf)
    np.maximum.at(highest, parents[replies], scores[replies])
    best = replies[scores[replies] == highest[parents[replies]]]
    first_best = np.full(count, count)
    np.minimum.at(first_best, parents[best], best)

    deep = replies[parents[parents[replies]] != NONE]
    authors = comments["author"].take(deep), comments["author"].take(parents[parents[deep]])
    answers = deep[pc.equal(*authors).to_numpy(zero_copy_only=False)]
    last_answer = np.full(count, NONE)
    np.maximum.at(last_answer, parents[answers], answers)
    return np.where((last_answer == NONE) & (first_best < count), first_best, last_answer)


def _is_long_enough(roots: np.ndarray, replies: np.ndarray, min_length: int) -> np.ndarray:
    reached = roots
    for _ in range(min(min_length - 1, len(replies))):
        reached = np.where(reached == NONE, NONE, replies[reached])
    return reached != NONE


def _chains(roots: np.ndarray, replies: np.ndarray) -> tuple[list[int], list[int]]:
    """The rows of all chains, and where each chain ends among them."""
    rows, ends, reply_to = [], [], replies.item
    for row in roots.tolist():
        while row != NONE:
            rows.append(row)
            row = reply_to(row)
        ends.append(len(rows))
    return rows, ends
