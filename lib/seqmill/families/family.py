"""What a family is. Planning reads this, so a family only names its torch code."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from seqmill.corpora.format import Item
from seqmill.settings import Settings
from seqmill.training.settings import TrainSettings

Assets = Mapping[str, Path]
"""The folders of finished preparations, by name."""


class FamilySettings(Settings):
    """The sections of an experiment that belong to its family. Subclasses add their own."""

    train: TrainSettings = TrainSettings()


@dataclass(frozen=True)
class Preparation:
    """A cached job that a family needs: subwords, statistics, a language model, tuned weights."""

    kind: str
    """Names the computation in hashes, so that its code can move and families can share it."""
    function: str
    """`module:function`, called as `function(settings, inputs, out)`. `inputs` has an entry for
    each of `reads`: a ParsedSplit, a Dataset, or else a folder."""
    settings: Settings
    reads: tuple[str, ...] = ("parsed.train",)
    """`parsed.<split>`, `encoded.<split>`, `weights`, or the names of other preparations."""
    serves: tuple[str, ...] = ("encode", "train", "package")
    """The steps that get its folder among their assets. Decoding gets what is packaged."""
    version: int = 1
    step: str = "prepare"

    @property
    def is_vocabulary(self) -> bool:
        """Whether weights make sense only with it, so that fine-tuning must inherit it."""
        return "package" in self.serves and not {"encode", "train"}.isdisjoint(self.serves)


class Family:
    """A kind of model: its settings, its preparations, and where its four parts are."""

    name: str
    """What configs call it. For a family of the user's own, `module:Class`."""
    item: ClassVar[type[Item]]
    settings: ClassVar[type[FamilySettings]]

    encoder: ClassVar[str]
    """`encoder(items, settings, assets)` yields one Example per item."""
    model: ClassVar[str]
    """`model(settings, assets)` is a `training.model.Model`."""
    search: ClassVar[str]
    """`search(model, settings, assets)` is a `families.search.Search`."""
    scorer: ClassVar[str]
    """`scorer(items, decoded, settings, assets, out)` returns {metric: {value, low, high, ...}}
    for the folder `decoded`, and may write further files to `out`."""

    exporter: ClassVar[str | None] = None
    """`exporter(trained_model, folder, quantization)` serves `seqmill export`."""
    chat: ClassVar[str | None] = None
    """`chat(trained_model, decode)` is the conversation that `seqmill chat` holds."""

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the model reports on the dev set, for `train.select_by`."""
    scores_lines: ClassVar[bool] = True
    """Whether the scorer can do with `hyp` alone, which is all that an outside system has."""
    lower_is_better: ClassVar[tuple[str, ...]] = ("ter", "wer", "cer", "bits_per_char")
    """The scorer's metrics that count errors. Its first metric is the one that ranks."""
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": (),
        "train": ("model", "train"),
        "package": ("model",),
        "decode": ("decode",),
        "score": ("score",),
    }
    """The sections that each step hashes. It sees all others at their defaults, except that
    decoding also sees those of `package`."""
    versions: ClassVar[dict[str, int]] = {}
    """By step, 1 if absent. Raise one when the same settings come to give another result."""

    def preparations(self, settings: Any) -> dict[str, Preparation]:
        return {}

    def check(self, settings: Any) -> None:
        """Raise UserError if the sections do not fit together."""

    def dropout_sites(self, settings: Any) -> list[str] | None:
        """The model's sites, so that planning can check a schedule. With None, training does."""
        return None

    def part(self, name: str) -> Any:
        """Import the `encoder`, `model`, `search` or `scorer`."""
        return resolve_name(getattr(self, name))


def module_of(reference: str) -> str:
    return reference.partition(":")[0]


def reference_to(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
