"""What a family is.

Planning reads a family, and must not load torch. So a family's methods import the code that they
need when they are called.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.corpora.format import Item
from seqmill.errors import UserError, did_you_mean
from seqmill.settings import Settings, checked
from seqmill.store.code import is_seqmills, modules_behind
from seqmill.training.settings import TrainSettings

if TYPE_CHECKING:
    from seqmill.encoded.dataset import Example
    from seqmill.families.search import Search
    from seqmill.families.trained import TrainedModel
    from seqmill.networks.model import Model

Scores = dict[str, dict[str, Any]]
"""{metric: {value, low, high, ...}}"""
Assets = Mapping[str, Path]
"""The folders of finished preparations, by name."""

RISING_NAME = re.compile(r"(accuracy|(^|_)(acc|f1|f_?score|precision|recall|auc|bleu|chrf))$")
"""The names of statistics for which higher is better without a declaration."""


class FamilySettings(Settings):
    """The sections of an experiment that belong to its family. Subclasses add their own."""

    train: TrainSettings = TrainSettings()


@dataclass(frozen=True)
class Preparation:
    """A cached job that a family needs: subwords, statistics, a language model, tuned weights."""

    kind: str
    """Names the computation in hashes, so that its code can move and families can share it."""
    function: Callable[[Any, Any, Path], None] | str
    """A function at the top of a module, or its name as `module:function`. It is called as
    `function(settings, inputs, out)`. `inputs` has an entry for each of `reads`: a ParsedSplit, a
    Dataset, or else a folder."""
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


PART_OF_METHOD = {
    "encode_items": "encoder",
    "build_model": "model",
    "build_search": "search",
    "score_outputs": "scorer",
}
"""The methods that every family needs, each with the attribute that may name it instead."""


class Family:
    """A kind of model: its settings, its preparations, and the four methods of PART_OF_METHOD."""

    name: str
    """What configs call it. For a family of the user's own, `module:Class`."""
    item: ClassVar[type[Item]]
    settings: ClassVar[type[FamilySettings]]
    tasks: ClassVar[tuple[type["Family"], ...]] = ()
    """If the corpus decides what a family does: the family that stands in for each kind of item."""
    extra: ClassVar[str | None] = None
    """The optional extra of seqmill that its models need."""

    # In the place of a method, a family may give `module:function`, with the same arguments.
    encoder: ClassVar[str]
    model: ClassVar[str]
    search: ClassVar[str]
    scorer: ClassVar[str]
    exporter: ClassVar[str | None] = None
    chat: ClassVar[str | None] = None

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the model reports on the dev set, for `train.select_by`."""
    scores_lines: ClassVar[bool] = True
    """Whether the scorer can do with `hyp` alone, which is all that an outside system has."""
    lower_is_better: ClassVar[tuple[str, ...]] = ("ter", "wer", "cer", "bits_per_char")
    """The scorer's metrics, and the model's statistics, that count errors. For the scorer's other
    metrics higher is better, and its first one ranks systems."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    """The model's statistics that rise as it improves, if their name does not say so, as
    `accuracy` and `f1` do."""
    score_names: ClassVar[tuple[str, ...] | None] = None
    """The scorer's metrics, so that planning can check `train.select_by`. With None, training
    checks it before the first epoch."""
    greedy_decode: ClassVar[dict[str, Any]] = {}
    """The `decode` settings with which dev is decoded during training."""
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

    def for_items(self, item: type[Item]) -> "Family":
        """The family that runs an experiment on a corpus of these items."""
        if not self.tasks:
            return self
        for task in self.tasks:
            if issubclass(item, task.item):
                return task()
        raise UserError(f"the family `{self.name}` has no task for {item.__name__} items")

    def encode_items(
        self, items: Iterable[Any], settings: Any, assets: Assets
    ) -> Iterator["Example"]:
        """One example, which is arrays by field, for each item of a corpus."""
        return self.part("encoder")(items, settings, assets)

    def build_model(self, settings: Any, assets: Assets) -> "Model":
        """The network, with new weights."""
        return self.part("model")(settings, assets)

    def build_search(self, model: Any, settings: Any, assets: Assets) -> "Search":
        """What finds a trained model's outputs."""
        return self.part("search")(model, settings, assets)

    def score_outputs(
        self, items: Iterable[Any], decoded: Path, settings: Any, assets: Assets, out: Path
    ) -> Scores:
        """The scores of the outputs in the folder `decoded`. Further files may go into `out`."""
        return self.part("scorer")(items, decoded, settings, assets, out)

    def way_of_scoring(self, sections: dict[str, Any], scored: Path) -> Any:
        """Plain data that is equal for systems whose scores compare. `sections` are the scoring's
        settings that differ from their defaults, and `scored` is the folder of its results."""
        return sections

    def export_model(self, trained: "TrainedModel", folder: Path, quantization: str) -> None:
        """Write the model for another toolkit, for `seqmill export`."""
        if self.exporter is None:
            raise UserError(f"models of the family `{self.name}` cannot be exported")
        self.part("exporter")(trained, folder, quantization)

    def open_chat(self, trained: "TrainedModel", decode: dict[str, Any]) -> Any:
        """The conversation that `seqmill chat` holds."""
        if self.chat is None:
            raise UserError(f"models of the family `{self.name}` cannot chat")
        return self.part("chat")(trained, decode)

    def preparations(self, settings: Any) -> dict[str, Preparation]:
        return {}

    def check(self, settings: Any) -> None:
        """Raise UserError if the sections do not fit together."""

    def check_training(self, settings: Any) -> None:
        """The same, for what only an experiment that makes a model of its own must set."""

    def searches_on_cpu(self, settings: Any) -> bool:
        """Whether most of decoding is a search that no GPU speeds up."""
        return False

    def dropout_sites(self, settings: Any) -> list[str] | None:
        """The model's sites, so that planning can check a schedule. With None, training does."""
        return None

    def is_lower_better(self, name: str) -> bool:
        """The direction of one of the model's statistics or of the scorer's metrics."""
        if name in self.lower_is_better:
            return True
        is_rising = name in self.higher_is_better or RISING_NAME.search(name)
        return name in self.statistics and not is_rising

    def with_selection_decode(self, settings: Any) -> Any:
        """The settings with the `decode` section that holds during training."""
        decode = self.greedy_decode | settings.train.select_decode
        if "decode" not in self.settings.model_fields:
            if decode:
                raise UserError(f"the family `{self.name}` has no section `decode`")
            return settings
        section = checked(type(settings.decode), decode, "decode")
        return settings.model_copy(update={"decode": section})

    def score_for_selection(
        self, name: str, items: list[Any], decoded: Path, settings: Any, assets: Assets
    ) -> float:
        """One metric of the scorer, for `train.select_by`. A family may know a quicker way."""
        scores = self.score_outputs(items, decoded, settings, assets, decoded)
        if name not in scores:
            known = did_you_mean(name, [*self.statistics, *scores])
            raise UserError(f"`train.select_by`: there is no statistic or score `{name}`. {known}")
        return scores[name]["value"]

    def assets_for_selection(self, settings: Any) -> list[str]:
        """The preparations with which dev is decoded and scored during training."""
        jobs = self.preparations(settings)

        def needs_weights(name: str) -> bool:
            return name == "weights" or (name in jobs and any(map(needs_weights, jobs[name].reads)))

        return [
            name
            for name, job in jobs.items()
            if {"package", "score"} & set(job.serves) and not needs_weights(name)
        ]

    def ensemble_needs(self, settings: Any) -> dict[str, Any] | None:
        """What the members of an ensemble must share beside their vocabulary and the `encode`
        sections, by description. None if `build_search` cannot take an `Ensemble`."""
        return None

    def part(self, name: str) -> Any:
        """Import what the attribute `encoder`, `model`, `search` or `scorer` names."""
        return resolve_name(getattr(self, name))

    def own_modules(self) -> list[str]:
        """The user's modules that hold the family or its settings, and so its defaults."""
        classes = (*type(self).__mro__[:-1], self.settings)
        return [cls.__module__ for cls in classes if not is_seqmills(cls.__module__)]

    def modules_of(self, method: str) -> list[str]:
        """The modules that do the work of one of PART_OF_METHOD. An edit to them is reported."""
        named = getattr(self, PART_OF_METHOD[method], None)
        overrides = [vars(cls).get(method) for cls in type(self).__mro__ if cls is not Family]
        return [module for code in (named, *overrides) if code for module in modules_behind(code)]


def reference_to(code: Callable[..., Any] | str) -> str:
    """`module:name`, by which a job finds a class or function again."""
    return code if isinstance(code, str) else f"{code.__module__}:{code.__qualname__}"
