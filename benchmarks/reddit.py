"""The Reddit parser's speed beside a plain `json.loads` loop, and its memory, on generated dumps.

The dumps take 200 MB and 2 GB as zstd files. It needs 4 GB in the temporary folder (set TMPDIR).
"""

import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import zstandard

from seqmill.corpora.dialogue.reddit import Reddit
from seqmill.corpora.format import Workspace
from seqmill.corpora.splits import ParsedSplit, write_split

SIZES_BYTES = (200_000_000, 2_000_000_000)
WINDOW_LOG = 27
COMMENTS_PER_BLOCK = 200_000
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
# The fields of a comment from October 2018.
LINE = (
    b'{"archived":false,"author":"%s","author_created_utc":%d,"author_flair_background_color":null,'
    b'"author_flair_css_class":null,"author_flair_richtext":[],"author_flair_template_id":null,'
    b'"author_flair_text":null,"author_flair_text_color":null,"author_flair_type":"text",'
    b'"author_fullname":"t2_%x","author_patreon_flair":false,"body":"%s","can_gild":true,'
    b'"can_mod_post":false,"collapsed":false,"collapsed_reason":null,"controversiality":0,'
    b'"created_utc":%d,"distinguished":null,"edited":false,"gilded":0,'
    b'"gildings":{"gid_1":0,"gid_2":0,"gid_3":0},"id":"%x","is_submitter":false,'
    b'"link_id":"t3_%x","no_follow":true,"parent_id":"t%d_%x",'
    b'"permalink":"\\/r\\/%s\\/comments\\/%x\\/%s\\/%x\\/","removal_reason":null,'
    b'"retrieved_on":%d,"score":%d,"send_replies":true,"stickied":false,"subreddit":"%s",'
    b'"subreddit_id":"t5_%x","subreddit_name_prefixed":"r\\/%s","subreddit_type":"public"}\n'
)


def _words(random: np.random.Generator, number: int, size: int) -> np.ndarray:
    return np.array(random.choice(LETTERS, (number, size)).view(f"S{size}")[:, 0].tolist(), object)


def _bodies(random: np.random.Generator) -> np.ndarray:
    """Words by Zipf's law, in bodies with a median of 16. One in twelve is deleted."""
    ranks = np.arange(1, WORDS + 1)
    sizes = (1.5 + 0.6 * np.log(ranks)).astype(int).tolist()
    words = [word[:size] for word, size in zip(_words(random, WORDS, 9), sizes, strict=True)]
    weights = np.append(1000 / ranks / (1 / ranks).sum(), list(ODDITIES.values()))
    lengths = np.ceil(random.lognormal(np.log(16), 1.1, BODIES)).astype(int)
    drawn = random.choice(
        np.array([*words, *ODDITIES], object), lengths.sum(), p=weights / weights.sum()
    )
    bodies = np.array([b" ".join(body) for body in np.split(drawn, lengths.cumsum()[:-1])], object)
    bodies[::12] = b"[deleted]"
    return bodies


def _blocks() -> Iterator[bytes]:
    """Threads that run side by side. Three comments in five answer a recent one of their thread."""
    random, size = np.random.default_rng(0), COMMENTS_PER_BLOCK
    threads = size // COMMENTS_PER_THREAD
    bodies, names = _bodies(random), _words(random, AUTHORS, 12)
    subreddits, titles = _words(random, SUBREDDITS, 11), _words(random, threads, 36)
    for block in count():
        rows = np.arange(size)
        ids, place = 0x1000000 + block * size + rows, rows % threads
        thread = 0x100000 + block * threads + place
        back = threads * random.geometric(0.5, size)
        is_reply = (random.random(size) < 0.67) & (back <= rows)
        author, now = random.integers(AUTHORS, size=size), 1_538_352_000 + ids // 40
        subreddit = (SUBREDDITS ** random.random(threads)).astype(int)[place] - 1
        columns = (
            *(
                names[author],
                1_300_000_000 + 211 * author,
                97 * author,
                random.choice(bodies, size),
            ),
            *(now, ids, thread, np.where(is_reply, 1, 3), np.where(is_reply, ids - back, thread)),
            *(subreddits[subreddit], thread, titles[place], ids, now + 1_362_091),
            *(random.geometric(0.3, size), subreddits[subreddit], subreddit, subreddits[subreddit]),
        )
        yield b"".join(map(LINE.__mod__, zip(*(each.tolist() for each in columns), strict=True)))


def write_dumps(paths: list[Path]) -> None:
    """Each dump is one zstd frame, and the start of the next larger one."""
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=WINDOW_LOG)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    blocks, written = _blocks(), 0
    with paths[-1].open("wb") as file:
        for path, size in zip(paths, SIZES_BYTES, strict=True):
            while written < size:
                written += file.write(compressor.compress(next(blocks)))
            if path == paths[-1]:
                file.write(compressor.flush())
            else:
                written += file.write(compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
                file.flush()
                path.write_bytes(paths[-1].read_bytes() + b"\x01\0\0")  # An empty last block.


def parse(path: Path) -> int:
    """All that a `parse` job does for a training split, with the default rules."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        out, part = Path(scratch, "out"), Reddit(dumps=path)
        workspace = Workspace(Path(scratch))
        write_split([part], out, filtered=True, share=(0.1, 1), workspace=workspace)
        return ParsedSplit(out, part.item).summary["read"]


def load_each_line(path: Path) -> int:
    decompressor, lines = zstandard.ZstdDecompressor(max_window_size=1 << 31), 0
    with io.TextIOWrapper(decompressor.stream_reader(path.open("rb")), "utf-8") as file:
        for line in file:
            json.loads(line)
            lines += 1
    return lines


def _measured(work: Callable[[Path], int], path: Path) -> tuple[int, float, float]:
    started = time.process_time()
    result = work(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, time.process_time() - started, peak / (1e9 if sys.platform == "darwin" else 1e6)


def in_own_process(function: Callable, *arguments: object) -> tuple:
    """So that its peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"RC_{size}.zst") for size in SIZES_BYTES]
        in_own_process(write_dumps, paths)
        for path in paths:
            conversations, parsing_s, peak_gb = in_own_process(_measured, parse, path)
            comments, loading_s, _ = in_own_process(_measured, load_each_line, path)
            print(
                f"  {path.stat().st_size / 1e6:,.0f} MB: {comments:,} comments, {conversations:,} "
                f"conversations\n    {comments / parsing_s:,.0f} comments a CPU-second, "
                f"{loading_s / parsing_s:.2f} times json.loads ({comments / loading_s:,.0f})\n"
                f"    peak memory {peak_gb:.2f} GB, with a window of {2**WINDOW_LOG / 1e9:.2f} GB",
                flush=True,
            )
