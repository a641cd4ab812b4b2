"""CPU time and peak memory of parsing each format, at a usual size and at ten times that.

It needs 3 GB in the temporary folder (set TMPDIR).
"""

import csv
import json
import multiprocessing
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import in_own_process, peak_gigabytes
from benchmarks.sentences import random_sentences
from seqmill.data.corpora import FORMATS
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.data.text.settings import VectorsJob
from seqmill.data.text.word_vectors import store_vectors

CLIPS_PER_SHARD, ROWS_PER_GROUP, VECTOR_SIZE = 500, 10_000, 300

Keys = dict[str, Any]
"""A part of a split, as a config has it."""


def texts(count: int, seed: int = 0) -> Iterator[str]:
    """Each with a number of its own, so that Parquet's dictionaries cannot shrink them."""
    sentences = cycle(map(" ".join, random_sentences(5000, 20, seed)))
    return (f"{text} {number}" for number, text in enumerate(islice(sentences, count)))


def pairs(count: int) -> Iterator[dict[str, str]]:
    return ({"source": s, "target": t} for s, t in zip(texts(count), texts(count, 1), strict=True))


@cache
def clip() -> bytes:
    """Three seconds of MP3."""
    import soundfile

    noise = np.random.default_rng(0).normal(0, 0.1, 48_000)
    soundfile.write(file := BytesIO(), noise, 16_000, format="MP3")
    return file.getvalue()


def write_lines(path: Path, lines: Iterable[str], before: str = "", after: str = "") -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.write(before)
        file.writelines(line + "\n" for line in lines)
        file.write(after)
    return path


def write_parquet(path: Path, rows: Iterator[dict[str, Any]]) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    groups = map(pa.Table.from_pylist, iter(lambda: list(islice(rows, ROWS_PER_GROUP)), []))
    first = next(groups)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)
    return path


def table_of_pairs(kind: str, path: Path, count: int) -> Keys:
    if kind == "CSV":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("source", "target"), *map(dict.values, pairs(count))])
    elif kind == "JSON lines":
        write_lines(path, map(json.dumps, pairs(count)))
    elif kind == "JSON list":
        write_lines(path, [json.dumps(list(pairs(count)))])
    else:
        write_parquet(path, pairs(count))
    return {"format": "parallel-table", "file": path}


def xliff(path: Path, count: int) -> Keys:
    unit = "<trans-unit><source>{source}</source><target>{target}</target></trans-unit>"
    units = (unit.format(**pair) for pair in pairs(count))
    write_lines(path, units, "<xliff><file><body>", "</body></file></xliff>")
    return {"format": "xliff", "file": path}


def wmt_xml(path: Path, count: int) -> Keys:
    others = "<hyp><p><seg>{target}</seg></p></hyp>" * 10
    document = "<doc><src><p><seg>{source}</seg></p></src><ref><p><seg>{target}</seg></p></ref>"
    documents = ((document + others + "</doc>").format(**pair) for pair in pairs(count))
    return {"format": "wmt-xml", "file": write_lines(path, documents, "<dataset>", "</dataset>")}


def labelled(path: Path, count: int) -> Keys:
    rows = ({"text": text, "label": len(text) % 2} for text in texts(count))
    return {"format": "labelled-sentences", "file": write_parquet(path, rows)}


def conversations(path: Path, count: int) -> Keys:
    rows = (
        {"messages": [{"role": "user", "content": text} for text in pair.values()] * 2}
        for pair in pairs(count)
    )
    return {"format": "conversations", "file": write_parquet(path, rows)}


def clip_files(folder: Path, count: int) -> Iterator[tuple[str, str]]:
    for number, text in enumerate(texts(count)):
        (folder / f"{number}.mp3").write_bytes(clip())
        yield f"{number}.mp3", text


def common_voice(path: Path, count: int) -> Keys:
    rows = map("\t".join, clip_files(path.parent, count))
    return {"format": "audio-table", "file": write_lines(path, rows, "path\tsentence\n")}


def embedded_audio(path: Path, count: int) -> Keys:
    rows = ({"audio": {"bytes": clip(), "path": None}, "text": text} for text in texts(count))
    return {"format": "audio-table", "file": write_parquet(path, rows)}


def lhotse_cuts(path: Path, count: int) -> Keys:
    def cut(name: str, text: str) -> str:
        sources = [{"type": "file", "channels": [0], "source": name}]
        said = {"id": name, "recording_id": name, "start": 0, "duration": 3, "text": text}
        recording = {"id": name, "sources": sources, "duration": 3}
        return json.dumps({"id": name, "supervisions": [said], "recording": recording})

    cuts = (cut(*each) for each in clip_files(path.parent, count))
    return {"format": "lhotse", "cuts": write_lines(path, cuts)}


def nemo_shards(path: Path, count: int) -> Keys:
    for shard in range(count // CLIPS_PER_SHARD):
        with tarfile.open(path.with_name(f"audio_{shard}.tar"), "w") as archive:
            for number in range(shard * CLIPS_PER_SHARD, (shard + 1) * CLIPS_PER_SHARD):
                member = tarfile.TarInfo(f"{number}.mp3")
                member.size = len(clip())
                archive.addfile(member, BytesIO(clip()))
    lines = (
        json.dumps({"audio_filepath": f"{n}.mp3", "text": text, "shard_id": n // CLIPS_PER_SHARD})
        for n, text in enumerate(texts(count))
    )
    return {"format": "audio-manifest", "manifest": write_lines(path, lines)}


def word2vec(path: Path, count: int) -> Keys:
    vector = np.random.default_rng(0).normal(size=VECTOR_SIZE).astype("<f4").tobytes()
    with path.open("wb") as file:
        file.write(f"{count} {VECTOR_SIZE}\n".encode())
        file.writelines(b"word%d %s\n" % (number, vector) for number in range(count))
    return {"file": path}


READERS: dict[str, tuple[Callable[[Path, int], Keys], int]] = {
    **{
        f"parallel-table, {kind}": (partial(table_of_pairs, kind), 100_000)
        for kind in ("CSV", "JSON lines", "JSON list", "Parquet")
    },
    "xliff": (xliff, 20_000),
    "wmt-xml": (wmt_xml, 2_000),
    "labelled-sentences, Parquet": (labelled, 10_000),
    "conversations, Parquet": (conversations, 20_000),
    "audio-table, Common Voice": (common_voice, 5_000),
    "audio-table, embedded in Parquet": (embedded_audio, 5_000),
    "lhotse, cuts": (lhotse_cuts, 5_000),
    "audio-manifest, NeMo's shards": (nemo_shards, 5_000),
    "word2vec, binary": (word2vec, 100_000),
}


def measure(keys: Keys, out: Path, count: int) -> str:
    started = time.process_time()
    if "format" in keys:
        part = FORMATS[keys.pop("format")](**keys)
        write_split([part], out, filtered=True)
        assert len(ParsedSplit(out, part.item)) == count
    else:
        store_vectors(VectorsJob(**keys), None, out)
    return f"{count:,}: {time.process_time() - started:.1f} s, {peak_gigabytes():.2f} GB"


def main(scale: float = 1) -> None:
    multiprocessing.set_forkserver_preload([__name__, "pyarrow.parquet", "seqmill.files.audio"])
    for name, (write, usual) in READERS.items():
        results = []
        for count in (round(scale * usual), round(10 * scale * usual)):
            with tempfile.TemporaryDirectory() as folder:
                keys = in_own_process(write, Path(folder, "corpus"), count)
                Path(folder, "out").mkdir()
                results.append(in_own_process(measure, keys, Path(folder, "out"), count))
        print(f"  {name}: {'; '.join(results)}", flush=True)
