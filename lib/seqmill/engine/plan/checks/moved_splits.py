"""Refuses an edit to a corpus's shares that would move a test set on which there are scores."""

from collections.abc import Iterator
from pathlib import Path

from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import KnownConfig, read_known_config
from seqmill.engine.store.folder import JobFolder
from seqmill.errors import UserError

Ends = list[float]
"""A share as a job's settings hold it."""


def refuse_moved_test_sets(plan: Plan, config: KnownConfig) -> None:
    """A split that names its range is where the user wants it, so it is never refused."""
    for (name, split), job in plan.graph.parsed.items():
        corpus = plan.checked.corpora[name]
        if split in ("train", "dev") or not corpus.splits[split].follows_others:
            continue
        last_run = read_known_config(plan.results, config.id)
        if last_run and job.address in last_run.jobs:
            continue
        used = list(_scored_shares(f"parse {name}.{split}", config, plan.results))
        if used and job.settings["share"] not in used:
            raise UserError(_explain(corpus, split, used[0], job.settings["share"]))


def _scored_shares(label: str, config: KnownConfig, results: Path) -> Iterator[Ends]:
    """The shares with which the split has been scored, the latest first. Another config that uses
    the store may have a corpus of the same name, so its jobs do not count."""
    own, others = set[str](), set[str]()
    for path in results.glob("store/configs/*.json"):
        if known := read_known_config(results, path.stem):
            is_own = (known.folder, known.files) == (config.folder, config.files)
            (own if is_own else others).update(known.jobs, known.superseded)
    shares = {
        folder.address: spec.settings["share"]
        for folder in JobFolder.all_in(results, "parse")
        if folder.address in own or folder.address not in others
        if (spec := folder.last_spec()) and spec.label == label and "share" in spec.settings
    }
    scores = JobFolder.all_in(results, "score") if shares else []
    for score in sorted(scores, key=lambda folder: -folder.finished_at()):
        spec = score.last_spec()
        if spec and spec.inputs.get("parsed") in shares and score.record():
            yield shares[spec.inputs["parsed"]]


def _explain(corpus: Corpus, split: str, old: Ends, new: Ends) -> str:
    gaps = [0.0, *old, 1.0]
    trained = _intersection(new, gaps) / _intersection(new, new)
    lost = 1 - _intersection(old, new) / _intersection(old, old)
    # A share in several pieces cannot be written as one range.
    keep = f"write `{split}: {old}`" if len(old) == 2 else "undo the edit"
    move = f"write `{split}: {new}`" if len(new) == 2 else f"give `{split}` a range"
    return (
        f"corpora.{corpus.name}.split: these shares would change `{split}`, on which there are "
        f"scores. It would lose {lost:.0%} of its items, and {trained:.0%} of the new `{split}` "
        f"was outside it, where earlier models may have trained on it. To keep it as it is, "
        f"{keep}. To change it on purpose, {move}."
    )


def _intersection(one: Ends, other: Ends) -> float:
    """The length of the intersection of two shares."""
    return sum(
        max(0.0, min(high, other_high) - max(low, other_low))
        for low, high in zip(one[::2], one[1::2], strict=True)
        for other_low, other_high in zip(other[::2], other[1::2], strict=True)
    )
