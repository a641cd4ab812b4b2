"""What the report says of the data: an account of each split, and outputs side by side."""

from dataclasses import dataclass
from heapq import nlargest
from itertools import islice

from seqmill.corpora.splits import SUMMARY, ParsedSplit
from seqmill.files.atomic import read_json
from seqmill.files.lines import read_lines
from seqmill.plan.pipeline import Pipeline
from seqmill.reporting.comparison.systems import System
from seqmill.reporting.scores import fresh_scores
from seqmill.store.freshness import Freshness

SYSTEMS_SHOWN, ITEMS_SHOWN, ITEMS_SEARCHED, LONGEST_TEXT = 4, 25, 2000, 600


@dataclass(frozen=True)
class Account:
    corpus: str
    split: str
    read: int | None
    """None if the parsed data was purged."""
    kept: int | None
    lost: dict[str, int]
    """Of those read, by reason."""
    skipped: dict[str, int]
    """What the files hold that is no item, by reason."""
    overlap: float | None


def accounts(systems: list[System], store: Freshness) -> list[Account]:
    by_corpus = {each.pipelines[0].variant.corpus.name: each.pipelines[0] for each in systems}
    return [
        _account(pipeline, split, store)
        for pipeline in by_corpus.values()
        for split in pipeline.variant.corpus.splits
    ]


def _account(pipeline: Pipeline, split: str, store: Freshness) -> Account:
    summary = read_json(store.folder(pipeline.job(f"parsed.{split}").address).out / SUMMARY) or {}
    lost = summary.get("dropped", {})
    if elsewhere := sum(part["other_splits"] for part in summary.get("parts", [])):
        lost["in other splits"] = elsewhere
    read, kept, skipped = summary.get("read"), summary.get("items"), summary.get("skipped", {})
    overlap = fresh_scores(pipeline, store).get(split, {}).get("overlap", {}).get("value")
    return Account(pipeline.variant.corpus.name, split, read, kept, lost, skipped, overlap)


def left_out(systems: list[System], store: Freshness) -> dict[str, dict[str, int]]:
    """By system, the training examples that its trainer could not use, by reason."""
    trained = [each for each in systems if each.pipelines[0].variant.trains]
    outs = {each.name: store.folder(each.pipelines[0].weights.address).out for each in trained}
    found = {name: read_json(out / "training.json") or {} for name, out in outs.items()}
    return {name: facts["left_out"] for name, facts in found.items() if facts.get("left_out")}


def side_by_side(systems: list[System], split: str, store: Freshness) -> list[dict[str, str]]:
    """Items with each system's output, from its first seed. Those on which they differ lead."""
    first = systems[0].pipelines[0]
    parsed = first.job(f"parsed.{split}").address
    outputs = {
        system.name: store.folder(system.pipelines[0].decoded[split].address).out / "hyp"
        for system in systems[:SYSTEMS_SHOWN]
    }
    if not (store.is_fresh(parsed) and all(path.is_file() for path in outputs.values())):
        return []
    items = ParsedSplit(store.folder(parsed).out, first.variant.family.item)
    columns = [read_lines(path, keep_blank_end=True) for path in outputs.values()]
    rows = enumerate(islice(zip(items, *columns, strict=False), ITEMS_SEARCHED), 1)
    shown = []
    for number, (item, *lines) in nlargest(ITEMS_SHOWN, rows, lambda row: len(set(row[1][1:]))):
        given = {f"({side})": text for side, text in item.shown().items()}
        texts = given | dict(zip(outputs, lines, strict=True))
        shown.append({"#": str(number)} | {name: _cut(text) for name, text in texts.items()})
    return shown


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
