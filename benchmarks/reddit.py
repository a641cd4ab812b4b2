"""The Reddit parser's speed beside a plain `json.loads` loop, and its memory, on generated dumps.

The sizes are those of the zstd files. It needs 4 GB in the temporary folder (set TMPDIR).
Of the comments, 65% pass the filters. The time is that of everything that a `parse` job does.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice, repeat
from pathlib import Path

import numpy as np

import seqmill.data.corpora.dialogue.dumps.reader  # noqa: F401 (So that its import is not timed.)
from benchmarks.processes import in_own_process, peak_gigabytes
from seqmill.data.corpora.dialogue.reddit import Reddit
from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.files.compression import zstd

WINDOW_LOG = 27
COMMENTS_PER_BLOCK, LINES_PER_TURN = 100_000, 50_000
BODIES, WORDS, AUTHORS, SUBREDDITS = 400_000, 50_000, 1_000_000, 20_000
COMMENTS_PER_THREAD = 20
LETTERS = np.frombuffer(b"eeeeetttaaaoooiiinnnsssrrhhlldducmfpgwybvkxjqz", "S1")
# Pieces of bodies as JSON spells them, and how many of a thousand words each one is.
ODDITIES = {
    rb"\n\n": 12,
    rb"\u2019s": 8,
    rb"\ud83d\ude02": 2,
    rb"&amp;": 1,
    rb"&gt;": 1.5,
    rb"https:\/\/example.org\/a": 2,
    rb"reddit": 1,
}
# The fields of the dumps from 2006 to 2017, and a place for more.
LINE = (
    b'{"author":"%s","author_flair_css_class":null,"author_flair_text":null,"body":"%s",'
    b'"controversiality":0,"created_utc":%d,"distinguished":null,"edited":false,"gilded":0,'
    b'"id":"%x","link_id":"t3_%x","parent_id":"t%d_%x","retrieved_on":%d,"score":%d,'
    b'"stickied":false,"subreddit":"%s","subreddit_id":"t5_%x","ups":%d%s}\n'
)
# Those that October 2018 adds.
LATER_FIELDS = (
    b',"archived":false,"author_created_utc":1312345678,"author_flair_background_color":null,'
    b'"author_flair_richtext":[],"author_flair_template_id":null,"author_flair_text_color":null,'
    b'"author_flair_type":"text","author_fullname":"t2_abcde","author_patreon_flair":false,'
    b'"can_gild":true,"can_mod_post":false,"collapsed":false,"collapsed_reason":null,'
    b'"gildings":{"gid_1":0,"gid_2":0,"gid_3":0},"is_submitter":false,"no_follow":true,'
    b'"permalink":"\\/r\\/subreddit\\/comments\\/abcdef\\/the_title_of_a_thread\\/abcdefg\\/",'
    b'"removal_reason":null,"send_replies":true,"subreddit_name_prefixed":"r\\/subreddit",'
    b'"subreddit_type":"public"'
)
DUMPS = {
    "200 MB": (200_000_000, b""),
    "2 GB": (2_000_000_000, b""),
    "200 MB with the fields of 2018": (200_000_000, LATER_FIELDS),
}


def _words(random: np.random.Generator, number: int, size: int) -> np.ndarray:
    return np.array(random.choice(LETTERS, (number, size)).view(f"S{size}")[:, 0].tolist(), object)


def _bodies(random: np.random.Generator) -> np.ndarray:
    """Words by Zipf's law, in bodies with a median of 16. One in twelve is deleted."""
    ranks = np.arange(1, WORDS + 1)
    sizes = (2.2 + 0.6 * np.log(ranks)).astype(int).tolist()
    words = [word[:size] for word, size in zip(_words(random, WORDS, 9), sizes, strict=True)]
    weights = np.append(1000 / ranks / (1 / ranks).sum(), list(ODDITIES.values()))
    lengths = np.ceil(random.lognormal(np.log(16), 1.1, BODIES)).astype(int)
    drawn = random.choice(
        np.array([*words, *ODDITIES], object), lengths.sum(), p=weights / weights.sum()
    )
    bodies = np.array([b" ".join(body) for body in np.split(drawn, lengths.cumsum()[:-1])], object)
    bodies[::12] = b"[deleted]"
    return bodies


def _blocks(more_fields: bytes) -> Iterator[bytes]:
    """Threads that run side by side. Three comments in five answer a recent one of their thread."""
    random, size = np.random.default_rng(0), COMMENTS_PER_BLOCK
    threads = size // COMMENTS_PER_THREAD
    bodies, names = _bodies(random), _words(random, AUTHORS, 12)
    subreddits = _words(random, SUBREDDITS, 11)
    for block in count():
        rows = np.arange(size)
        ids, place = 0x1000000 + block * size + rows, rows % threads
        thread = 0x100000 + block * threads + place
        back = threads * random.geometric(0.5, size)
        is_reply = (random.random(size) < 0.67) & (back <= rows)
        kind, parent = np.where(is_reply, 1, 3), np.where(is_reply, ids - back, thread)
        now, score = 1_480_000_000 + ids // 40, random.geometric(0.3, size)
        subreddit = (SUBREDDITS ** random.random(threads)).astype(int)[place] - 1
        columns = (
            *(random.choice(names, size), random.choice(bodies, size), now, ids, thread, kind),
            *(parent, now + 1_362_091, score, subreddits[subreddit], subreddit, score),
        )
        values = zip(*(column.tolist() for column in columns), repeat(more_fields))
        yield b"".join(map(LINE.__mod__, values))


def write_dump(path: Path, size_bytes: int, more_fields: bytes) -> None:
    parameter, blocks = zstd.CompressionParameter, _blocks(more_fields)
    options = {parameter.compression_level: 1, parameter.window_log: WINDOW_LOG}
    with path.open("wb") as file, zstd.open(file, "wb", options=options) as writer:
        while file.tell() < size_bytes:
            writer.write(next(blocks))


class PlainLoop:
    """`json.loads` on each line. It takes turns with the parser, so that a change in the machine's
    load hits both alike."""

    def __init__(self, path: Path) -> None:
        self._file = zstd.open(path, "rt", encoding="utf-8")
        self.lines, self.seconds = 0, 0.0

    def catch_up(self, fraction: float, lines: int) -> None:
        if lines - self.lines >= LINES_PER_TURN or fraction == 1:
            started = time.process_time()
            for line in islice(self._file, lines - self.lines):
                json.loads(line)
            self.lines, self.seconds = lines, self.seconds + time.process_time() - started


def measure(path: Path) -> str:
    """All that a `parse` job does for a training split, with the default rules."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        out, part, plain = Path(scratch, "out"), Reddit(dumps=path), PlainLoop(path)
        workspace, started = Workspace(Path(scratch), advance=plain.catch_up), time.process_time()
        write_split([part], out, filtered=True, share=(0.1, 1), workspace=workspace)
        seconds = time.process_time() - started - plain.seconds
        conversations = ParsedSplit(out, part.item).summary["read"]
    comments, passed = plain.lines, workspace.tallies["subreddits"].total()
    return (
        f"{comments:,} comments, of which "
        f"{passed / comments:.0%} pass; {conversations:,} conversations\n"
        f"    {comments / seconds:,.0f} comments a CPU-second, {plain.seconds / seconds:.2f} times "
        f"json.loads ({comments / plain.seconds:,.0f})\n"
        f"    peak memory {peak_gigabytes():.2f} GB, with a zstd "
        f"window of {2**WINDOW_LOG / 1e9:.2f} GB for each of the two"
    )


def main() -> None:
    for name, (size_bytes, more_fields) in DUMPS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "RC.zst")
            in_own_process(write_dump, path, size_bytes, more_fields)
            print(f"  {name}: {in_own_process(measure, path)}", flush=True)
