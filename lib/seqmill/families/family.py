"""`Family`, the interface between a kind of model and the pipeline.

Planning imports every family, and must not load torch. So a family's methods import the code that
they need when they are called.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.format import Item
from seqmill.engine.store.code import is_seqmills, modules_behind
from seqmill.errors import UserError, did_you_mean
from seqmill.settings import Settings, checked, flattened
from seqmill.training.settings import TrainSettings

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.engine.trained.model import TrainedModel
    from seqmill.models.model import Model
    from seqmill.search.search import Search

Scores = dict[str, dict[str, Any]]
"""{metric: {value, low, high, ...}}"""
Assets = Mapping[str, Path]
"""The folders of finished preparations, by name."""

RISING_NAME = re.compile(r"(accuracy|(^|_)(acc|f1|f_?score|precision|recall|auc|bleu|chrf))$")
"""The names of statistics for which higher is better without a declaration."""
FALLING_NAME = re.compile(
    r"(loss|(^|_)(errors?|err|error_rate|wer|cer|perplexity|ppl|nll|cross_entropy|r?mse|mae))$"
)
"""The same for which lower is better."""
REGULARISER = re.compile(
    r"(^|[._])(dropout(\d*|_(p|prob|rate|per|on_embeddings))|pdrop|layerdrop|label_smoothing)$"
)
"""The keys of settings that act only while a model is trained."""


class FamilySettings(Settings):
    """The sections of an experiment that belong to its family. Subclasses add their own."""

    train: TrainSettings = TrainSettings()


def network_settings(settings: FamilySettings, sections: Iterable[str]) -> dict[str, Any]:
    """The values in these sections, by dotted key, but for those that matter only in training."""
    values = flattened(settings.model_dump(mode="json", include=set(sections)))
    return {key: value for key, value in values.items() if not REGULARISER.search(key)}


@dataclass(frozen=True)
class Preparation:
    """A cached job that a family needs: subwords, statistics, a language model, tuned weights."""

    kind: str
    """The computation's name in hashes. It is not the function's name, so that the code can
    move."""
    function: Callable[[Any, Any, Path], None] | str
    """A function at the top of a module, or its name as `module:function`. It is called as
    `function(settings, inputs, out)`. `inputs` has an entry for each of `reads`: a ParsedSplit, a
    Dataset, or else a folder."""
    settings: Settings
    reads: tuple[str, ...] = ("parsed.train",)
    """`parsed.<split>`, `encoded.<split>`, `weights`, or the names of other preparations. One that
    reads `weights` and serves `package` runs again for an earlier epoch, an average or an ensemble,
    and `weights` is then that model's folder."""
    serves: tuple[str, ...] = ("encode", "train", "package")
    """The steps that get its folder among their assets. Decoding gets what is packaged."""
    version: int = 1
    step: str = "prepare"

    @property
    def is_vocabulary(self) -> bool:
        """Whether the weights are tied to it, as to subwords, so that fine-tuning must inherit
        it."""
        return "package" in self.serves and not {"encode", "train"}.isdisjoint(self.serves)


def needs_weights(name: str, preparations: Mapping[str, Preparation]) -> bool:
    """Whether this preparation, or one that it reads, reads the trained weights."""
    reads = preparations[name].reads if name in preparations else ()
    return name == "weights" or any(needs_weights(each, preparations) for each in reads)


PART_OF_METHOD = {
    "encode_items": "encoder",
    "build_model": "model",
    "build_search": "search",
    "score_outputs": "scorer",
}
"""The methods that every family needs. Instead of overriding one, a family may set the attribute
given here to a `module:function`."""


class Family:
    """A kind of model: its settings, its preparations, and the four methods of PART_OF_METHOD."""

    name: str
    """What configs call it. For a family of the user's own, `module:Class`."""
    item: ClassVar[type[Item]]
    settings: ClassVar[type[FamilySettings]]
    tasks: ClassVar[tuple[type["Family"], ...]] = ()
    """For a family whose task depends on the corpus: one subfamily for each kind of item."""
    extra: ClassVar[str | None] = None
    """The optional extra of seqmill that its models need."""

    # Instead of overriding a method, a family may name a `module:function` with the same arguments.
    encoder: ClassVar[str]
    model: ClassVar[str]
    search: ClassVar[str]
    scorer: ClassVar[str]
    exporter: ClassVar[str | None] = None
    chat: ClassVar[str | None] = None

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the model reports on the dev set, for `train.select_by`."""
    scores_lines: ClassVar[bool] = True
    """Whether scoring needs only the `hyp` file, so that outputs of other systems can be scored."""
    lower_is_better: ClassVar[tuple[str, ...]] = ("ter", "wer", "cer", "bits_per_char")
    """The metrics and statistics that count errors. For the scorer's other metrics, higher is
    better. Systems are ranked by the scorer's first metric."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    """The model's statistics that rise as it improves, if their name does not say so, as
    `accuracy` and `f1` do."""
    score_names: ClassVar[tuple[str, ...] | None] = None
    """The scorer's metrics, so that planning can check `train.select_by`. With None, training
    checks it before the first epoch."""
    greedy_decode: ClassVar[dict[str, Any]] = {}
    """The `decode` settings with which dev is decoded during training."""
    decode_for_files: ClassVar[tuple[str, ...]] = ()
    """The `decode` settings that ask for files beside `hyp`, such as `nbest`. `predict` gives one
    output for each input, so it refuses them."""
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": (),
        "train": ("model", "train"),
        "package": ("model",),
        "decode": ("decode",),
        "score": ("score",),
    }
    """The config sections that each step receives and hashes. A step sees all other sections at
    their defaults, except that decoding also sees those of `package`. For `train`, a name such as
    `bpe.dropout` takes one key of a section."""
    may_change: ClassVar[tuple[str, ...]] = ()
    """The settings or sections, by dotted key, in which a training may differ from the model that
    it starts from, as the weights compute the same with any value. Dropout and label smoothing
    need no entry. A change to any other setting of the network is refused."""
    versions: ClassVar[dict[str, int]] = {}
    """The version of each step, 1 if absent. Raise it when a code change alters the step's
    result."""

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
        """Encode each item of a corpus as an example, which is a dict of NumPy arrays."""
        return self.part("encoder")(items, settings, assets)

    def build_model(self, settings: Any, assets: Assets) -> "Model":
        """The network, with new weights."""
        return self.part("model")(settings, assets)

    def build_search(self, model: Any, settings: Any, assets: Assets) -> "Search":
        """The search, such as a beam search, that decodes with a trained model."""
        return self.part("search")(model, settings, assets)

    def score_outputs(
        self, items: Iterable[Any], decoded: Path, settings: Any, assets: Assets, out: Path
    ) -> Scores:
        """The scores of the outputs in the folder `decoded`. Further files may go into `out`."""
        return self.part("scorer")(items, decoded, settings, assets, out)

    def way_of_scoring(self, sections: dict[str, Any], scored: Path) -> Any:
        """Describe how the outputs were scored. Two systems' scores are comparable if this is
        equal.

        `sections` are the non-default scoring settings, and `scored` is the score job's result.
        """
        return sections

    def export_model(
        self, trained: "TrainedModel", folder: Path, quantization: str
    ) -> list[str] | None:
        """Write the model for another toolkit, for `seqmill export`. Returns the reasons, if there
        are any, why the export will not give the model's outputs."""
        if self.exporter is None:
            raise UserError(f"models of the family `{self.name}` cannot be exported")
        self.part("exporter")(trained, folder, quantization)
        return None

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
        """Like `check`, but called only for experiments that train a model."""

    def check_origin(self, before: Any, now: Any) -> None:
        """Raise UserError if a training cannot start from a model with the settings `before`."""

    def check_training_items(self, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        """Raise UserError if the model cannot learn from these items as they are written. It is
        called when a training starts."""

    def check_averaging(self, settings: Any) -> None:
        """Raise UserError if the mean of such models' weights is not the mean of the models."""

    def searches_on_cpu(self, settings: Any) -> bool:
        """Whether most of decoding is a search that no GPU speeds up."""
        return False

    def dropout_sites(self, settings: Any) -> list[str] | None:
        """The names of the model's dropout sites, so that planning can check a dropout schedule. If
        None, the schedule is checked when training starts."""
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
        """Compute one metric for `train.select_by`. A family may override this with a faster
        way."""
        scores = self.score_outputs(items, decoded, settings, assets, decoded)
        if name not in scores:
            known = did_you_mean(name, [*self.statistics, *scores])
            raise UserError(f"`train.select_by`: there is no statistic or score `{name}`. {known}")
        return scores[name]["value"]

    def assets_for_selection(self, settings: Any) -> list[str]:
        """The preparations with which dev is decoded and scored during training."""
        jobs = self.preparations(settings)
        return [
            name
            for name, job in jobs.items()
            if {"package", "score"} & set(job.serves) and not needs_weights(name, jobs)
        ]

    def uses_tuning(self, settings: Any) -> bool:
        """Whether this `decode` section needs the preparations that read the weights."""
        return True

    def tuned_error(self, assets: Assets) -> float:
        """The dev error that tuning reached with these assets. If the entries of `models` have
        different assets, such as language models, those with the lowest error are used."""
        return 0.0

    def ensemble_needs(self, settings: Any) -> dict[str, Any] | None:
        """The values that the members of an ensemble must share, beside their vocabulary and the
        `encode` sections. Each key describes its value in error messages. Returns None if the
        family does not support ensembles."""
        return None

    def part(self, name: str) -> Any:
        """Import what the attribute `encoder`, `model`, `search` or `scorer` names."""
        return resolve_name(getattr(self, name))

    def own_modules(self) -> list[str]:
        """The user's modules that define the family or its settings, including their defaults."""
        classes = (*type(self).__mro__[:-1], self.settings)
        return [cls.__module__ for cls in classes if not is_seqmills(cls.__module__)]

    def modules_of(self, method: str) -> list[str]:
        """The modules that implement one method of PART_OF_METHOD. The user is told of edits to
        them."""
        named = getattr(self, PART_OF_METHOD[method], None)
        overrides = [vars(cls).get(method) for cls in type(self).__mro__ if cls is not Family]
        return [module for code in (named, *overrides) if code for module in modules_behind(code)]


def reference_to(code: Callable[..., Any] | str) -> str:
    """`module:name`, by which a job finds a class or function again."""
    return code if isinstance(code, str) else f"{code.__module__}:{code.__qualname__}"
