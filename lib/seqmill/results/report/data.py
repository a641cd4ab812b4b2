"""What the report says of the data: the size of each split, and what was left out of it."""

from dataclasses import dataclass, field
from typing import Any

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import SUMMARY
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.store.freshness import Freshness
from seqmill.files.atomic import read_json
from seqmill.results.compare.systems import System
from seqmill.results.scores import shown_overlap

# What is compared, to find the items that the training data also holds.
OVERLAP_COUNTS = {
    Pair: "source sentence",
    Utterance: "recording",
    Tree: "sentence",
    Conversation: "whole conversation",
}


@dataclass(frozen=True)
class Split:
    name: str
    items: int | None
    """None if the parsed data was purged."""
    overlap: str
    transcripts: str
    """For speech, the share that has its transcript in train, in any recording."""


@dataclass
class Reading:
    """One pass over some files. A corpus in one piece has one for all its splits."""

    read: int
    dropped: dict[str, int]
    """Items that were read and not kept, by reason."""
    skipped: dict[str, int]
    """Entries of the files that are not items at all, by reason."""
    splits: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Account:
    corpus: str
    overlap_counts: str
    splits: list[Split]
    readings: list[Reading]
    """Only those that left something out."""


def accounts(systems: list[System], store: Freshness) -> list[Account]:
    by_corpus = {each.pipelines[0].variant.corpus.name: each for each in reversed(systems)}
    return [_account(system, store) for system in reversed(by_corpus.values())]


def _account(system: System, store: Freshness) -> Account:
    pipeline = system.pipelines[0]
    splits, readings = [], dict[str, Reading]()
    for name in pipeline.variant.corpus.splits:
        summary = _summary(pipeline, name, store)
        overlap = (name in system.scored and system.scored[name].overlap) or {}
        transcripts = ""
        if "transcripts" in overlap:
            transcripts = f"{overlap['transcripts'] / overlap['items']:.1%}"
        splits.append(Split(name, summary.get("items"), shown_overlap(overlap), transcripts))
        if summary.get("dropped") or summary.get("skipped"):
            reading = Reading(summary["read"], summary["dropped"], summary["skipped"])
            is_share = any(part["other_splits"] for part in summary["parts"])
            readings.setdefault(repr(reading) if is_share else name, reading).splits.append(name)
    item = pipeline.variant.family.item
    counts = next((text for kind, text in OVERLAP_COUNTS.items() if issubclass(item, kind)), "item")
    return Account(pipeline.variant.corpus.name, counts, splits, list(readings.values()))


def _summary(pipeline: Pipeline, split: str, store: Freshness) -> dict[str, Any]:
    return read_json(store.folder(pipeline.job(f"parsed.{split}").address).out / SUMMARY) or {}


def unused_in_training(systems: list[System], store: Freshness) -> dict[str, dict[str, int]]:
    """By system, the training examples that its trainer could not use, by reason."""
    trained = [each for each in systems if each.pipelines[0].variant.trains]
    outs = {each.title: store.folder(each.pipelines[0].weights.address).out for each in trained}
    found = {name: read_json(out / "training.json") or {} for name, out in outs.items()}
    return {name: facts["left_out"] for name, facts in found.items() if facts.get("left_out")}
