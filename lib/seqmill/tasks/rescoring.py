"""N-best lists in a new order, by a language model's scores and weights that are tuned on dev."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, product
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from seqmill.data.alterations import ALTERED_FILE
from seqmill.data.mixture import by_member
from seqmill.data.text.scripts import split_unspaced
from seqmill.files.atomic import read_json, write_json
from seqmill.scoring.decoded import read_outputs
from seqmill.scoring.transcripts import kaldi_line
from seqmill.settings import Settings, checked
from seqmill.tasks.outputs import FIRST_PASS, PROMPT_FILE, NbestEntry
from seqmill.wording import counted

log = logging.getLogger(__name__)

SCORES_FILE = "scores.jsonl"
"""For each item, the language model's log probability of each hypothesis."""
WEIGHTS_FILE = "tuned.json"
# A translator's score is a mean over tokens and a recogniser's is a sum, so the range is wide.
MODEL_WEIGHTS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3)
WORD_BONUSES = (0, 2, 4, 6)


class Weights(NamedTuple):
    rescore_weight: float = 0.0
    rescore_bonus: float = 0.0

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_json(folder / WEIGHTS_FILE)
        return cls(*(stored[name] for name in cls._fields))

    def ranked(self, entries: Sequence[NbestEntry], scores: Sequence[float]) -> list[NbestEntry]:
        """With a weight of 0, the order stays. Scores are rounded as in a file, so that `predict`
        chooses what the experiment did."""
        rescored = []
        for (text, features, first), score in zip(entries, scores, strict=True):
            added = score + self.rescore_bonus * len(split_unspaced(text))
            total = round(first, 4) + self.rescore_weight * added
            rescored.append(NbestEntry(text, features | {"rescorer": score}, total))
        return sorted(rescored, key=lambda entry: -entry.score) if self.rescore_weight else rescored

    def output(self, first: str, ranked: Sequence[NbestEntry]) -> str:
        return ranked[0].text if ranked and self.rescore_weight else first


def read_nbest(decoded: Path) -> Iterator[list[NbestEntry]]:
    """The list of each item. A search that reached no end leaves an empty one."""
    done = 0
    with (decoded / "nbest").open(encoding="utf-8", newline="\n") as lines:
        for number, own in groupby(lines, key=lambda line: int(line.partition(" ")[0])):
            yield from ([] for _ in range(done, number))
            yield list(map(NbestEntry.of_line, own))
            done = number + 1
    yield from ([] for _ in range(done, len(read_outputs(decoded))))


def _scored_lists(inputs: Mapping[str, Any]) -> Iterator[tuple[str, list[NbestEntry], list[float]]]:
    for first, scored in zip(*(by_member(inputs, r) for r in (FIRST_PASS, "scores")), strict=True):
        with (scored / SCORES_FILE).open("rb") as lines:
            scores = map(json.loads, lines)
            yield from zip(read_outputs(first), read_nbest(first), scores, strict=True)


class RescoringJob(Settings):
    given: tuple[float, float] | None = None
    """Weights that need no tuning."""
    task: str = ""
    sections: dict[str, Any] = {}
    """Those that the task's scorer reads."""


def tune_rescoring(job: RescoringJob, inputs: Mapping[str, Any], out: Path) -> None:
    """The weight 0 is tried first and wins ties, so the result on dev is never worse than the first
    pass."""
    if job.given:
        write_json(out / WEIGHTS_FILE, Weights(*job.given)._asdict())
        return
    task, items, lists = (
        resolve_name(job.task),
        list(inputs["parsed.dev"]),
        [*_scored_lists(inputs)],
    )
    sections = {key: checked(type(each), job.sections[key]) for key, each in task.sections.items()}

    @cache
    def rate(outputs: tuple[str, ...]) -> dict[str, float]:
        return resolve_name(task.quick_scorer)(list(outputs), items, SimpleNamespace(**sections))

    trials = []
    for weights in [Weights(), *map(Weights._make, product(MODEL_WEIGHTS, WORD_BONUSES))]:
        outputs = (weights.output(first, weights.ranked(own, lm)) for first, own, lm in lists)
        trials.append(weights._asdict() | rate(tuple(outputs)))
    metric = list(trials[0])[len(Weights._fields)]
    best = (min if metric in task.lower_is_better else max)(trials, key=lambda each: each[metric])
    write_json(out / WEIGHTS_FILE, {**best, "first_pass": trials[0], "trials": trials})
    log.info(
        f"{metric} on {counted(len(items), 'dev item')}: {trials[0][metric]:.2f} at first, "
        f"and {best[metric]:.2f} with " + " ".join(f"{key}={best[key]}" for key in Weights._fields)
    )


def write_rescored(settings: Settings, inputs: Mapping[str, Any], out: Path) -> None:
    """The first pass's word times and alignments hold for its own outputs, and are left out."""
    weights, first_pass = Weights.read(inputs["rescoring"]), inputs[FIRST_PASS]
    outputs = []
    with (out / "nbest").open("w", encoding="utf-8") as nbest:
        for number, (first, entries, scores) in enumerate(_scored_lists(inputs)):
            ranked = weights.ranked(entries, scores)
            nbest.writelines(entry.line(number) for entry in ranked)
            outputs.append(weights.output(first, ranked))
    (out / "hyp").write_text("".join(output + "\n" for output in outputs), encoding="utf-8")
    if (first_pass / "text").exists():
        lines = map(kaldi_line, (item.id for item in inputs["parsed.items"]), outputs)
        (out / "text").write_text("".join(lines), encoding="utf-8")
    for name in (ALTERED_FILE, PROMPT_FILE):
        if (first_pass / name).exists():
            shutil.copyfile(first_pass / name, out / name)
