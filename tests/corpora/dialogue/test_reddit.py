import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.dialogue.dumps import runs, scan
from seqmill.data.corpora.dialogue.dumps.comments import Comment
from seqmill.data.corpora.dialogue.dumps.sieve import Sieve, cleaned
from seqmill.data.corpora.dialogue.reddit import Reddit
from seqmill.data.corpora.dialogue.reddit_rules import CommentRules
from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES, zstd
from tests.project import wait_until
from tests.sounds import mirrored


def comment(key, parent=None, body=None, thread="x", **more):
    return {
        "id": key,
        "parent_id": f"t1_{parent}" if parent else f"t3_{thread}",
        "link_id": f"t3_{thread}",
        "author": f"author-{key}",
        "subreddit": "chat",
        "body": body or f"text {key}",
        "score": 1,
    } | more


def lines(*comments):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in comments).encode()


def forest(count, seed):
    """Comments in 40 threads, by few authors and with few scores, so that every rule decides."""
    draw, threads, comments = random.Random(seed), {}, []
    for number in range(count):
        thread = str(draw.randrange(40))
        parent = draw.choice([None, *threads.setdefault(thread, [])[-4:]])
        more = {"author": f"author-{draw.randrange(3)}", "score": draw.randint(-1, 1)}
        body = "[deleted]" if draw.random() < 0.1 else None
        comments.append(comment(f"c{number}", parent, body, thread, **more))
        threads[thread].append(f"c{number}")
    return comments


def one_by_one(comments, min_length):
    """The original's choice of replies, as it is described."""
    kept = {f"t1_{each['id']}": each for each in comments if "[" not in each["body"]}
    chosen = {}
    for reply in kept.values():
        if parent := kept.get(reply["parent_id"]):
            answered = kept.get(parent["parent_id"], {}).get("author")
            current = chosen.setdefault(parent["id"], reply)
            if reply["author"] == answered or (
                reply["score"] > current["score"] and current["author"] != answered
            ):
                chosen[parent["id"]] = reply
    chains = [[each] for each in kept.values() if each["parent_id"] not in kept]
    for chain in chains:
        while chain[-1]["id"] in chosen:
            chain.append(chosen[chain[-1]["id"]])
    return [[each["body"] for each in chain] for chain in chains if len(chain) >= min_length]


PAIR = lines(comment("a", body="Olá 😀"), comment("b", "a"))
TURNS = [["Olá 😀", "text b"]]


@pytest.fixture
def read(read_turns, write):
    def read_dump(content, **keys):
        keys = {"min_conversation_length": 2, **keys}
        return read_turns("reddit", dumps=write("dump", content), **keys)

    return read_dump


@pytest.mark.parametrize("min_length", [2, 5])
def test_replies_are_chosen_as_in_the_original(read, skipped, min_length):
    comments = forest(3000, seed=min_length)
    found = read(lines(*comments), min_conversation_length=min_length)
    assert sorted(found) == sorted(one_by_one(comments, min_length))
    assert len(found) > 50
    assert skipped.total() + sum(map(len, found)) == 3000, "each comment is accounted for"


def test_no_boundary_of_blocks_files_or_processes_changes_anything(write, tmp_path, monkeypatch):
    comments = forest(3000, seed=1)
    whole = list(Reddit(dumps=write("whole", lines(*comments))).read(Counter()))
    for index in range(3):
        write(f"months/{index}", lines(*comments[1000 * index : 1000 * (index + 1)]))
    months = Reddit(dumps=tmp_path / "months")
    assert list(months.read_in(Workspace(processes=2))) == whole

    monkeypatch.setattr("seqmill.data.corpora.dialogue.dumps.comments.BLOCK_BYTES", 10_000)
    monkeypatch.setattr(scan, "BYTES_PER_RUN", 10_000)
    monkeypatch.setattr(runs, "COMMENTS_PER_GROUP", 150)
    shown = []
    workspace = Workspace(tmp_path, advance=lambda *progress: shown.append(progress))
    assert list(months.read_in(workspace)) == whole
    assert shown == sorted(shown)
    assert (shown[0][0], shown[-1]) == (pytest.approx(1 / 3, abs=0.02), (1, 3000))
    assert {path.name for path in tmp_path.iterdir()} == {"whole", "months"}


def with_long_window(content):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    packed = compressor.compress(content) + compressor.flush()
    assert packed[5] >> 3 == 31 - 10  # The frame's header gives the window's exponent.
    return packed


@pytest.mark.parametrize(
    "saved",
    [
        *(bz2.compress, lzma.compress, gzip.compress, with_long_window),
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"),
        lambda content: content.rstrip(),
        lambda content: b"\0" * 99 + content,
        lambda content: content.decode().encode("utf-16"),
        lambda content: f"\ufeff{content.decode()}".encode("utf-16-be"),
    ],
)
def test_a_dump_is_read_alike_however_it_is_saved(read, skipped, saved):
    assert read(saved(PAIR)) == TURNS
    assert not skipped


@pytest.mark.parametrize("inside", [1, 2, 3])
def test_an_emoji_across_a_read_boundary_is_read_whole(read, inside):
    before = BLOCK_BYTES - inside - PAIR.index("😀".encode())
    assert read(zstd.compress(b" " * (before - 1) + b"\n" + PAIR)) == TURNS


def test_the_fields_of_every_year_are_read_alike(read):
    def without(key, entry):
        return {name: value for name, value in entry.items() if name != key}

    comments = [
        comment("a", parent_id=None, name="t1_a", created_utc="1420070400"),
        comment("b", "a", score="2", created_utc=1420070401),
        without("score", comment("c", "a", ups=9, downs=8)),
        without("score", comment("zz", "a", ups=5, downs=2)),
        comment("d", parent_id=36 * 36 - 1, score=None, author=None),
    ]
    assert read(lines(*comments)) == [["text a", "text zz", "text d"]]
    assert read(lines(*(without("link_id", each) for each in comments))) == read(lines(*comments))


def test_overlapping_dumps_count_each_comment_once(read, skipped):
    assert read(PAIR + PAIR + lines(comment("loop", "loop"))) == TURNS
    assert skipped == {"repeated id": 2, "comment in no conversation": 1}


def test_bad_lines_are_counted_and_too_many_is_an_error(read, skipped, caplog):
    bad = b'{"id": "cut\n' + b'{"id": "e", "body": "\xff"}\n' + b"[" * 5000 + b"\n"
    assert read(PAIR + bad, max_bad_lines=0.6) == TURNS
    assert skipped == {"bad line": 3}
    assert "line 3" in caplog.text
    with pytest.raises(
        UserError, match=r"3 of its 5 lines are not comments.*line 3.*max_bad_lines"
    ):
        read(PAIR + bad)


SUBMISSIONS = lines(*({"id": str(n), "title": "Look", "selftext": ""} for n in range(200)))


@pytest.mark.parametrize(
    "content, message",
    [
        (SUBMISSIONS, "holds submissions, and a dump of comments is needed"),
        (b"", "holds no comment"),
        (np.random.default_rng(0).bytes(50_000), "holds no comment"),
        (zstd.compress(lines(*forest(500, 1)))[:-20], "cut short"),
        (b"x" * 17_000_000, "a line of over 16,000,000 bytes"),
    ],
    ids=["submissions", "empty", "noise", "cut", "endless"],
)
def test_what_is_no_dump_of_comments_is_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_folder_may_also_hold_other_files(read_turns, write, skipped, caplog):
    write("dumps/sha256sums.txt", "0123  RC_2006-01\n")
    write("dumps/submissions/RS_2006-01", SUBMISSIONS)
    folder = write("dumps/comments/RC_2006-01", PAIR).parent.parent
    assert read_turns("reddit", dumps=folder, min_conversation_length=2) == TURNS
    assert skipped == {"file without comments": 2}
    assert "RS_2006-01 holds submissions" in caplog.text
    write("dumps/comments/RC_2006-02.zst", "")
    with pytest.raises(UserError, match=r"RC_2006-02\.zst holds no comment"):
        read_turns("reddit", dumps=folder, min_conversation_length=2)


@pytest.mark.parametrize(
    "body, turn",
    [
        ("abc", None),
        ("😀" * 200, "😀" * 200),
        ("a" * 201, None),
        ("a  \n" * 51, None),
        ("^^ab^", None),
        ("a &amp;lt; b &lt;\r\n\tc^\\d", "a &lt; b < cd"),
        ("see r/all", None),
        ("REDDIT", "REDDIT"),
    ],
)
def test_the_original_rules_for_a_body(read, body, turn):
    found = read(lines(comment("a"), comment("b", "a", body)))
    assert found == ([["text a", turn]] if turn else [])


@given(
    st.lists(st.lists(st.sampled_from([*"ab.é \n^\\*", "&amp;", "  "])).map("".join)),
    st.lists(st.text("a.é\\*", min_size=2, max_size=2), max_size=2),
    st.integers(1, 6),
)
def test_the_sieve_s_shortcut_lets_the_same_bodies_pass(bodies, blacklist, shortest):
    rules = CommentRules(min_length=shortest, max_length=12, substring_blacklist=blacklist)
    sieve = Sieve(rules, Counter(), Counter())
    comments = [Comment(body=each, id="", parent_id="", score=0, subreddit="") for each in bodies]
    fitting = [each.body for each in sieve.by_length(comments)]
    column = pa.array(fitting, pa.string())
    rows = sieve.by_content(pa.record_batch({"body": column, "subreddit": column}))
    assert [fitting[row] for row in rows] == [
        body
        for body in bodies
        if shortest <= len(cleaned(body)) <= len(body) <= 12
        and not any(part in body for part in blacklist)
    ]


def test_the_lists_of_subreddits_work(read, write):
    dump = b"".join(
        lines(
            comment(f"{name}1", body=f"[{name}]", subreddit=name),
            comment(f"{name}2", f"{name}1", subreddit=name),
        )
        for name in ("nba", "NBA", "chat")
    )

    def passing(**lists):
        config = write("config.json", json.dumps({"substring_blacklist": [], **lists}))
        return {turns[0] for turns in read(dump, comments={"config": config})}

    assert passing(subreddit_blacklist=["nba"]) == {"[NBA]", "[chat]"}
    assert passing(subreddit_whitelist=["nba", "chat"], subreddit_blacklist=["nba"]) == {"[chat]"}
    with pytest.raises(UserError, match=r"config\.json.*Did you mean `subreddit_blacklist`"):
        passing(subreddit_blocklist=["nba"])
    config = write("config.json", '{"subreddit_blacklist": []}')
    with pytest.raises(UserError, match="also set in"):
        read(dump, comments={"config": config, "subreddit_blacklist": ["nba"]})


def test_threads_stay_in_one_split_and_no_author_is_named(write, tmp_path, caplog):
    caplog.set_level("INFO")
    profile = [comment(name, subreddit="u_author-1") for name in "pq"]
    dump = write("dump", lines(*forest(600, seed=1), *profile) + b'{"author": "author-1"}\n')
    threads = []
    for name, share in (("dev", (0, 0.3)), ("train", (0.3, 1))):
        part = Reddit(dumps=dump, min_conversation_length=2)
        write_split([part], tmp_path / name, filtered=True, share=share)
        threads.append([each.thread for each in ParsedSplit(tmp_path / name, Conversation)])
    assert len(set(threads[0])) < len(threads[0])
    assert set(threads[0]).isdisjoint(threads[1])
    passed = sum("[" not in each["body"] for each in forest(600, seed=1))
    assert (tmp_path / "dev/subreddits.tsv").read_text("utf-8") == f"chat\t{passed}\nu_*\t2\n"
    assert not any(b"author" in path.read_bytes() for path in tmp_path.glob("*/*"))
    assert "author-" not in caplog.text


@pytest.fixture
def endless(tmp_path):
    """A file whose reading never ends."""
    os.mkfifo(tmp_path / "endless")
    return tmp_path / "endless"


def test_a_fault_in_one_file_does_not_wait_for_the_others(write, endless):
    part = Reddit(dumps=[endless, write("cut", bz2.compress(PAIR)[:-9])])
    with pytest.raises(UserError, match="cut is cut short"):
        list(part.read_in(Workspace(processes=2)))


def test_no_worker_outlives_a_killed_job(write, endless, tmp_path):
    script = (
        "import sys; from seqmill.data.corpora import FORMATS, format\n"
        "workspace = format.Workspace(sys.argv[1], 2)\n"
        "list(FORMATS['reddit'](dumps=sys.argv[2:]).read_in(workspace))"
    )
    command = [sys.executable, "-c", script, tmp_path, endless, write("pair", PAIR)]
    with psutil.Popen(command, stderr=subprocess.PIPE) as job:
        wait_until(lambda: list(tmp_path.glob("*/*.arrow")), "one file is read")
        assert len(job.children()) >= 2
        job.kill()
        job.communicate(timeout=60)  # The pipe stays open as long as any worker lives.


def test_the_dumps_of_early_2006(read_turns):
    dumps = [mirrored(f"RC_2006-0{month}.bz2") for month in (1, 2, 3)]
    assert len(read_turns("reddit", dumps=dumps)) == 13
    loose = {"min_conversation_length": 2, "comments": {"max_length": 1000}}
    assert len(read_turns("reddit", dumps=dumps, **loose)) == 2640
