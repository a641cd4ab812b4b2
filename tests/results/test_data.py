"""`seqmill data`, which also parses in its own process."""

import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest

from seqmill.data.corpora.parallel.table import ParallelTable
from seqmill.engine.plan.config.shares import assign_shares
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from tests.project import command, run_in_process
from tests.sounds import audio_file, tone


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config").mkdir()


def data(corpus, *options, **more):
    config = {"corpora": {"c": corpus}, **more}
    Path("config/config.yaml").write_text(json.dumps(config), encoding="utf-8")
    return command("data", "c", *options)


def overview(corpus, **more):
    return json.loads(data(corpus, "--format=json", **more))


def table(name, rows, header=("source", "target")):
    lines = ("\t".join(map(str, row)) + "\n" for row in (header, *rows))
    Path(name).write_text("".join(lines), encoding="utf-8")
    return {"file": name}


def translations(count, seed):
    """Two languages with letters of their own, whose sentences agree in length."""
    draw = random.Random(seed)
    sources = (
        " ".join("".join(draw.choices("abc", k=4)) for _ in range(draw.randint(3, 30)))
        for _ in range(count)
    )
    return [(source, source.translate(str.maketrans("abc", "xyz"))) for source in sources]


def corpus_of(train, dev):
    splits = {"train": table("train", train), "dev": table("dev", dev)}
    return {"format": "parallel-table", "splits": splits}


def test_one_of_anything_is_singular():
    printed = data(corpus_of([("a", "x")], [("a", "x")]))
    assert "c.train: 1 item\n" in printed and "1 token, 1 character\n" in printed


def test_parsing_leaves_no_lock_file_behind():
    data(corpus_of([("a", "x")], [("b", "y")]))
    assert list(Path("results/store/invocations").iterdir()) == []


def test_pairs_counted_by_hand():
    train = [("a b c", "x"), ("b", ""), ("b a", "x \x1b[2Jy"), ("c", "y y")]
    corpus = corpus_of(train, [("b a", "x"), ("ä", "y")])
    found = overview(corpus)["splits"]
    assert (found["train"]["items"], found["train"]["dropped"]) == (3, {"empty side": 1})
    assert found["train"]["sides"]["source"] == {
        "tokens": 6,
        "characters": 9,
        "length": {"min": 1, "5%": 1, "50%": 2, "95%": 3, "99%": 3, "max": 3},
        "alphabet": " abc",
    }
    assert found["dev"]["overlap"] == {"train": 1}
    printed = data(corpus)
    assert "warning: dev: `source` has 1 character that train lacks: ä" in printed
    assert "source: a b c" in printed and "U+001B" in printed and "\x1b" not in printed
    lines = data(corpus, "--split=dev", "--format=jsonl").splitlines()
    assert list(map(json.loads, lines)) == [
        {"source": "b a", "target": "x"},
        {"source": "ä", "target": "y"},
    ]
    with pytest.raises(UserError, match="needs a `--split`"):
        data(corpus, "--format=jsonl")


TRAIN, DEV = translations(600, 0), translations(60, 1)
SOURCES, TARGETS = zip(*TRAIN, strict=True)
FAULTS = {
    "dev: its sides look swapped": (TRAIN, [pair[::-1] for pair in DEV]),
    "train: source and target look misaligned near item 257: by their lengths, each source fits "
    "the target 1 line above": (zip(SOURCES, TARGETS[:256] + TARGETS[257:], strict=False), DEV),
    "train: 100% of the texts in `source` are bare numbers": (enumerate(TARGETS), DEV),
    "train: `target` is always `<de>`": ([(source, "<de>") for source in SOURCES], DEV),
    "train: 100% of the pairs have the same text": (zip(SOURCES, SOURCES, strict=True), DEV),
    "dev: 2% of the texts in `target` hold signs of a wrong encoding": (TRAIN, [*DEV, ("a", "Ã©")]),
    "dev: 100% of its items also occur in train": (TRAIN, TRAIN[:50]),
}


@pytest.mark.parametrize("warning", FAULTS, ids=range(len(FAULTS)))
def test_what_looks_wrong_is_warned_of(warning):
    assert f"warning: {warning}" in data(corpus_of(*FAULTS[warning]))


def test_a_sound_corpus_gets_no_warning_and_a_swapped_part_does():
    corpus = corpus_of(TRAIN, DEV)
    assert data(corpus).endswith("Nothing looks wrong.\n")
    swapped = table("more", [pair[::-1] for pair in translations(50, 2)])
    corpus["splits"]["train"] = [corpus["splits"]["train"], swapped]
    assert "train: part 2 looks swapped" in data(corpus)


def test_speech():
    Path("a.wav").write_bytes(audio_file(tone(440, 1)))
    Path("b.wav").write_bytes(audio_file(tone(440, 0.5, 16000), 16000))
    rows = [("a.wav", "Yes, Sir", "ann"), ("b.wav", "no " * 20, "bob")]
    part = table("list", rows, ("path", "text", "speaker"))
    experiment = {"family": "deepspeech2", "corpus": "c", "text": {"case": "lower"}}
    corpus = {"format": "audio-table", "splits": {"train": part, "dev": part}}
    found = overview(corpus, experiments={"small": experiment})
    train = found["splits"]["train"]
    assert train["hours"] * 3600 == pytest.approx(1.5) and train["seconds"]["max"] == 1
    assert (train["sample_rates"], train["speakers"]) == (
        {"8000": 1, "16000": 1},
        {"ann": 1, "bob": 1},
    )
    assert found["splits"]["dev"]["speakers_in_train"] == 2
    assert train["samples"][0]["text in small"] == "yes, sir"
    assert "too short for the transcript, such as `b`" in found["warnings"][0]
    assert "2 items, 1.5 seconds" in data(corpus)


def test_labels():
    header = ("text", "label")
    train, dev = (
        table("a", [("good", 1), ("fine", 1), ("bad", 0)], header),
        table("b", [("odd", -1)], header),
    )
    found = overview({"format": "labelled-sentences", "splits": {"train": train, "dev": dev}})
    assert found["splits"]["train"]["labels"] == {"1": 2, "0": 1}
    assert any("`label_column: null`" in warning for warning in found["warnings"])


@pytest.fixture
def passes(monkeypatch):
    """Gets an entry each time that a table of pairs is read."""
    calls, read_in = [], ParallelTable.read_in
    monkeypatch.setattr(ParallelTable, "read_in", lambda *given: calls.append(1) or read_in(*given))
    return calls


def stored_items():
    jobs = Path("results/store/parse").iterdir()
    return {job.name: (job / "out/items.jsonl").read_bytes() for job in jobs}


@pytest.mark.parametrize("on_scratch", [False, True])
def test_a_corpus_in_one_piece_is_read_once(passes, monkeypatch, on_scratch):
    if on_scratch:
        monkeypatch.setenv("SEQMILL_SCRATCH", "scratch")
    corpus = {"format": "parallel-table", "repeat": 2, **table("all", TRAIN)}
    data(corpus), data(corpus)
    together = stored_items()
    assert len(passes) == 1 and len(together) == 3 and not list(Path().rglob("handed"))
    shutil.rmtree("results")
    for split in ("test", "dev", "train"):
        data(corpus, "--split", split)
    assert len(passes) == 4 and stored_items() == together


def test_what_was_handed_over_is_void_once_the_file_is_touched(passes, monkeypatch):
    corpus = {"format": "parallel-table", **table("all", TRAIN)}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("seqmill.engine.runner.execution.publish", lambda *given: 1 / 0)
        data(corpus)
    assert len(list(Path().rglob("handed"))) == 2
    table("all", TRAIN)
    data(corpus, "--split=dev")
    assert len(passes) == 2


def test_a_pattern_is_hashed_by_the_content_of_its_files(passes):
    table("train-0", TRAIN[:5]), table("train-1", TRAIN[5:8])
    corpus = {
        "format": "parallel-table",
        "splits": {"train": {"file": "train-*"}, "dev": table("dev", DEV)},
    }
    assert "c.train: 8 items" in data(corpus, "--split=train")
    Path("train-1").rename("train-7")
    assert "c.train: 8 items" in data(corpus, "--split=train") and len(passes) == 1
    table("train-8", TRAIN[8:9])
    assert "c.train: 9 items" in data(corpus, "--split=train")
    corpus["splits"]["train"] = {"file": "other-*"}
    with pytest.raises(UserError, match="no file matches other-"):
        data(corpus)


def test_a_range_keeps_a_test_set_where_it_is():
    corpus = {"format": "parallel-table", **table("all", TRAIN)}

    def plan(**split):
        experiments = {"e": {"family": "transformer", "corpus": "c"}}
        config = {"corpora": {"c": {**corpus, "split": split}}, "experiments": experiments}
        return Plan(config, Path("results"))

    assert "[0.05, 0.1]. Write this range in `split`" in data(corpus)
    fixed, before = plan(dev=0.02, test=[0.05, 0.1]), plan(dev=0.05, test=0.05)
    assert fixed.graph.parsed["c", "test"].hash == before.graph.parsed["c", "test"].hash
    found = overview({**corpus, "split": {"dev": 0.08, "test": [0.05, 0.1]}})["splits"]
    assert found["dev"]["share"] == [0, 0.05, 0.1, 0.13] and found["train"]["share"] == [0.13, 1]
    assert sum(split["items"] for split in found.values()) == len(TRAIN)


def test_shares_are_rounded_as_stored_jobs_have_them_and_ranges_cannot_overlap():
    shares = assign_shares({"test": 1 / 3, "dev": 1 / 3}, "")
    assert shares["test"] == (0.333333333, 0.666666667) and shares["train"] == (0.666666667, 1)
    with pytest.raises(UserError, match=r"split\.dev: its range overlaps"):
        assign_shares({"test": (0.1, 0.2), "dev": (0.15, 0.3)}, "split")


def test_train_cannot_have_several_references():
    with pytest.raises(UserError, match="`train` cannot list several"):
        data({"format": "parallel-text", "source": "a", "target": ["b", "c"]})


def test_audio_that_a_steps_table_names_is_hashed(tmp_path):
    Path("a.wav").write_bytes(audio_file(tone(440, 1)))
    steps = {"s": {"command": r"printf 'path,text\na.wav,yes\n' > {out}/list"}}
    corpus = {
        "format": "audio-table",
        "splits": {"test": {"file": {"step": "s", "output": "list"}}},
    }
    with pytest.raises(UserError, match="Run that with snakemake first"):
        data(corpus, steps=steps)
    run_in_process(tmp_path, {"steps": steps})
    assert "1.0 seconds" in data(corpus, steps=steps)
    Path("a.wav").write_bytes(audio_file(tone(440, 2)))
    assert "2.0 seconds" in data(corpus, steps=steps)


def test_an_archive_may_hold_a_table_with_its_audio():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set/metadata.csv", "file_name,transcription\na.wav,yes\n")
        archive.writestr("set/a.wav", audio_file(tone(440, 1)))
    part = {"file": {"path": "set.zip", "member": "set"}}
    assert "1.0 seconds" in data({"format": "audio-table", "splits": {"test": part}})
    part["file"]["member"] = "set/metadata.csv"
    Path("a.wav").write_bytes(audio_file(tone(440, 1)))
    with pytest.raises(UserError, match="a downloaded table names the local file"):
        data({"format": "audio-table", "splits": {"test": part}})
