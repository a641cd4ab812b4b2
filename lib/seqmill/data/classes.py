"""The classes of a model: their order, their polarity, and how common each is in training."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, Field

from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.tables.labels import number_of, plain_label
from seqmill.errors import UserError, check_format, did_you_mean
from seqmill.files.atomic import read_json, write_json
from seqmill.names import meant_by, plain_name
from seqmill.settings import Settings

log = logging.getLogger(__name__)

CLASSES_FORMAT = 1
MAX_CLASSES = 1000
CLASSES_SERVE = ("encode", "train", "package", "score")


def _to_label(given: Any) -> Any:
    return str(given).lower() if isinstance(given, bool) else plain_label(str(given))


def _all_different(classes: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(classes)) < len(classes):
        raise ValueError("a class stands twice")
    return classes


Label = Annotated[str, BeforeValidator(_to_label)]


ClassList = Annotated[tuple[Label, ...], Field(min_length=2), AfterValidator(_all_different)]


class ClassesJob(Settings):
    classes: tuple[Label, ...] | None = None


def count_classes(settings: ClassesJob, inputs: Mapping[str, Iterable[Tree]], out: Path) -> None:
    at_roots, at_all = Counter[str | None](), Counter[str | None]()
    are_pairs = True
    for tree in inputs["parsed.train"]:
        are_pairs &= tree.is_pair
        at_roots[tree.labels[-1]] += 1
        at_all.update(tree.labels)
        if len(at_all) - (None in at_all) > MAX_CLASSES:
            raise UserError(
                f"the training data has over {MAX_CLASSES:,} different labels, such as "
                f"`{tree.labels[-1]!s:.50}`. Check `label_column`, or set `bins`."
            )
    found = [label for label in at_all if label is not None]
    names, scale = _as_given(settings.classes, found) if settings.classes else _as_found(found)
    counts = {scope: [0] * len(names) for scope in ("root", "all")}
    for label in found:
        index = names.index(meant_by(label, names) or label)
        counts["root"][index] += at_roots[label]
        counts["all"][index] += at_all[label]
    write_classes(out, names, scale, counts, are_pairs)
    roots = zip(names, counts["root"], strict=True)
    log.info("roots by class: " + ", ".join(f"{name}: {count:,}" for name, count in roots))
    if scale is None:
        log.info("for binary accuracy, list these in `classes` from negative to positive")


def take_classes(settings: ClassesJob, inputs: object, out: Path) -> None:
    """The listed classes, for a model that has no training data."""
    write_untrained_classes(out, list(settings.classes or ()), "places")


def write_untrained_classes(out: Path, names: list[str], scale: str | None) -> None:
    if None not in map(number_of, names) and names == sorted(names, key=float):
        scale = "numbers"
    write_classes(out, names, scale, {scope: [0] * len(names) for scope in ("root", "all")})


def write_classes(
    out: Path,
    names: list[str],
    scale: str | None,
    counts: dict[str, list[int]],
    of_pairs: bool = False,
) -> None:
    description = {"format": CLASSES_FORMAT, "names": names, "scale": scale, "counts": counts}
    write_json(out / "classes.json", description | ({"of_pairs": True} if of_pairs else {}))


def _as_given(classes: tuple[str, ...], found: list[str]) -> tuple[list[str], str | None]:
    for label in found:
        if meant_by(label, classes) is None:
            raise UserError(
                f"the training data has the label `{label}`, which `classes` lacks. "
                + did_you_mean(label, classes)
            )
    return list(classes), "places"


def _as_found(found: list[str]) -> tuple[list[str], str | None]:
    if len(found) < 2:
        raise UserError(f"all training data has the label `{found[0]}`. Check `bins` and the file.")
    forms: dict[str, str] = {}
    for label in found:
        if (other := forms.setdefault(plain_name(label), label)) != label:
            raise UserError(
                f"the training data has the labels `{other}` and `{label}`. Set the experiment's "
                "`classes`, with one of the two if they are the same class, or else with both."
            )
    numbers = [label for label in found if number_of(label) is not None]
    words = sorted(set(found) - set(numbers))
    if numbers and words:
        raise UserError(
            f"the training labels mix numbers, such as `{numbers[0]}`, with `{words[0][:50]}`. "
            "Empty the cells that hold no label, or set `labels: root` for trees with a parser's "
            "categories. If all are classes, list them in the experiment's `classes`."
        )
    return (words, None) if words else (sorted(numbers, key=float), "numbers")


class Classes:
    """What `count_classes` left in a folder."""

    def __init__(self, folder: Path) -> None:
        stored = read_json(folder / "classes.json")
        check_format(stored["format"], CLASSES_FORMAT, folder)
        self.names: list[str] = stored["names"]
        self.counts: dict[str, list[int]] = stored["counts"]
        """Of each class in training, at the `root` and at `all` nodes."""
        self.index = {name: index for index, name in enumerate(self.names)}
        self._scale: str | None = stored["scale"]
        self._of_pairs = "of_pairs" in stored
        self.spelling = lru_cache(MAX_CLASSES)(self._spelling)
        self.polarity = cache(self._polarity)
        self.polarities = np.array(list(map(self.polarity, self.names)))

    def _spelling(self, label: str) -> str:
        """The class that a label means, as `Positive` means `positive`, or else the label."""
        return meant_by(label, self.index) or label

    def respelled(self, trees: Iterable[Tree]) -> Iterator[Tree]:
        """The trees, with their labels spelled as the classes are."""
        for tree in trees:
            yield replace(tree, labels=[label and self.spelling(label) for label in tree.labels])

    def as_inputs(self, trees: Iterable[Tree]) -> Iterator[Tree]:
        """Like `respelled`, but refuses a single sentence if the classes are those of pairs."""
        for tree in self.respelled(trees):
            if self._of_pairs and not tree.is_pair:
                raise UserError(
                    f"the model's classes are those of pairs, but {tree.sentences()[0][:40]!r} is "
                    'a single text. Give `predict` pairs such as `["It shuts.", "It closes."]`, '
                    "and name two columns in a corpus's `text_column`."
                )
            yield tree

    def _polarity(self, label: str) -> int:
        """-1 below the middle of the scale and 1 above it. 0 at the middle, or off the scale."""
        value, low, high = map(self._position, (label, self.names[0], self.names[-1]))
        if value is None or low is None or high is None:
            return 0
        return (2 * value > low + high) - (2 * value < low + high)

    def polarity_of(self, weights: np.ndarray) -> np.ndarray:
        """1 where the positive classes of [..., classes] outweigh the negative ones, else -1."""
        positive, negative = (weights[..., self.polarities == side].sum(-1) for side in (1, -1))
        return np.where(positive > negative, 1, -1)

    def _position(self, label: str) -> float | None:
        if self._scale == "numbers":
            return number_of(label)
        return self.index.get(label) if self._scale == "places" else None
