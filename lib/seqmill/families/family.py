"""`Family`, which names the parts of a kind of model for the pipeline."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from seqmill.data.corpora.format import Item
from seqmill.data.part import Assets, Part, Preparation, needs_weights
from seqmill.data.views.subwords import SubwordPair
from seqmill.data.views.view import View
from seqmill.errors import UserError
from seqmill.models.settings.own import own_parts_of
from seqmill.own_code import is_seqmills
from seqmill.search.methods import SearchMethod
from seqmill.settings import Settings, affected_steps, checked, flattened
from seqmill.tasks.task import Scores, Task
from seqmill.training.settings import TrainSettings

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


STEPS_WITH_SECTIONS = ("encode", "train", "package", "decode", "score")
METHOD_OF_PART = {
    "encoder": "encode_items",
    "model": "build_model",
    "search": "build_search",
    "scorer": "score_outputs",
}
"""Instead of naming one of these parts, a family may override its method."""


class Family:
    """A kind of model. It names its `settings`, `task`, `views`, `model` and `search`.

    For a task or a view that seqmill lacks, it names an `item` and a `scorer`, or an `encoder`.
    """

    name: str
    """What configs call it. For a family of the user's own, `module:Class`."""
    settings: ClassVar[type[FamilySettings]]
    task: ClassVar[type[Task]] = Task
    views: ClassVar[tuple[type[View], ...]] = ()
    model: ClassVar[str]
    """The `Model`, as `module:name`. It is built as `Model(settings, assets)`."""
    search: ClassVar[type[SearchMethod] | str]
    """A built-in search, or a `Search` as `module:name`."""
    encoder: ClassVar[str]
    """`function(items, settings, assets)`, which yields a dict of NumPy arrays for each item."""
    exporter: ClassVar[str | None] = None
    """For `seqmill export`. It returns the reasons why the export's outputs will differ."""
    chat: ClassVar[str | None] = None
    """The partner of `seqmill chat`."""
    subfamilies: ClassVar[tuple[type["Family"], ...]] = ()
    """Those that take its place on their items, for a family that has several tasks."""
    chosen_by: ClassVar[str | None] = None
    """A section that makes an experiment take this subfamily instead of the task's usual one."""
    extra: ClassVar[str | None] = None
    """The optional extra of seqmill that its models need."""

    # These are the task's and the search's, unless the family sets them.
    item: ClassVar[type[Item]]
    scorer: ClassVar[str]
    score_names: ClassVar[tuple[str, ...] | None] = None
    """The scorer's metrics, so that planning can check `train.select_by`. With None, training
    checks it before the first epoch."""
    greedy_decode: ClassVar[dict[str, Any]] = {}
    decode_for_files: ClassVar[tuple[str, ...]] = ()

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """What the model reports on the dev set, for `train.select_by`."""
    lower_is_better: ClassVar[tuple[str, ...]] = ("ter", "wer", "cer", "bits_per_char")
    """The metrics and statistics that count errors. For the scorer's other metrics, higher is
    better. Systems are ranked by the scorer's first metric."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    """The model's statistics that rise as it improves, if their name does not say so, as
    `accuracy` and `f1` do."""
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": (),
        "train": ("model", "train"),
        "package": ("model",),
        "decode": ("decode",),
        "score": ("score",),
    }
    """The sections that each step gets by their name alone. Any other setting names its steps with
    `Affects`. Decoding also sees what `package` gets."""
    may_change: ClassVar[tuple[str, ...]] = ()
    """The settings or sections, by dotted key, in which a training may differ from the model that
    it starts from, as the weights compute the same with any value. Dropout and label smoothing
    need no entry. A change to any other setting of the network is refused."""
    compared_by_search: ClassVar[tuple[str, ...]] = ()
    """The assets in which an ensemble's members may differ, as `match_members` compares units."""
    left_out_of_tuning: ClassVar[tuple[str, ...]] = ()
    """The sections and inputs that the tuning of its search does without."""
    required: ClassVar[tuple[str, ...]] = ()
    """Further attributes that a subclass must set."""
    versions: ClassVar[dict[str, int]] = {}
    """The version of each step, 1 if absent. Raise it when a code change alters the step's
    result."""

    def __init_subclass__(cls) -> None:
        cls.subfamilies = vars(cls).get("subfamilies", ())  # They would replace the subclass.
        for attribute, names in (
            ("task", ("item", "scorer", "score_names")),
            ("search", ("greedy_decode", "decode_for_files")),
        ):
            if isinstance(part := vars(cls).get(attribute), type) and issubclass(part, Part):
                for name in set(names) - vars(cls).keys():
                    setattr(cls, name, getattr(part, name))

    @property
    def method(self) -> type[SearchMethod]:
        search = getattr(self, "search", "")
        return SearchMethod if isinstance(search, str) else search

    @property
    def parts(self) -> tuple[type[Part], ...]:
        return self.task, *self.views, self.method

    @property
    def step_sections(self) -> dict[str, tuple[str, ...]]:
        """The sections, and keys such as `bpe.dropout`, that each step gets and hashes."""
        return _step_sections(self.__class__)  # type: ignore[arg-type]

    def for_items(self, item: type[Item], sections: Collection[str] = ()) -> "Family":
        """The family that runs an experiment with these sections on a corpus of these items."""
        for family in sorted(self.subfamilies, key=lambda each: each.chosen_by not in sections):
            if issubclass(item, family.item):
                return family()
        if not hasattr(self, "item"):
            raise UserError(f"the family `{self.name}` has no task for {item.__name__} items")
        return self

    def encode_items(self, items: Iterable[Any], settings: Any, assets: Assets) -> Iterator[Any]:
        if hasattr(self, "encoder"):
            return resolve_name(self.encoder)(items, settings, assets)
        views = [view(settings, assets) for view in self.views]
        if len(views) == 1:
            return map(views[0].encode, items)
        return ({k: v for view in views for k, v in view.encode(item).items()} for item in items)

    @property
    def takes_tags(self) -> bool:
        """Whether it can reserve a subword for a corpus's `tag`."""
        return any(issubclass(view, SubwordPair) for view in self.views)

    def build_model(self, settings: Any, assets: Assets) -> Any:
        return resolve_name(self.model)(settings, assets)

    def build_search(self, model: Any, settings: Any, assets: Assets) -> Any:
        return resolve_name(self._code_of("search"))(model, settings, assets)

    def match_members(self, model: Any) -> None:
        """If the model is an ensemble, give its members' outputs one order, or raise UserError."""

    def score_outputs(
        self, items: Iterable[Any], decoded: Path, settings: Any, assets: Assets, out: Path
    ) -> Scores:
        """The scores of the outputs in the folder `decoded`. Further files may go into `out`."""
        return resolve_name(self.scorer)(items, decoded, settings, assets, out)

    def preparations(self, settings: Any) -> dict[str, Preparation]:
        jobs = {
            name: job for part in self.parts for name, job in part.preparations(settings).items()
        }
        decode = self.method.tuning_decode(settings)
        return jobs if decode is None else jobs | {"tuning": self._tuning(settings, jobs, decode)}

    def _tuning(
        self, settings: Any, jobs: dict[str, Preparation], decode: dict[str, Any]
    ) -> Preparation:
        required = (key for key, field in self.settings.model_fields.items() if field.is_required())
        sections = {*self.step_sections["package"], "score", "tuning", *required}
        kept: dict[str, Any] = {
            key: getattr(settings, key) for key in sections - set(self.left_out_of_tuning)
        }
        kept |= {"decode": decode} if decode else {}
        packaged = (name for name, job in jobs.items() if "package" in job.serves)
        reads = ("weights", "parsed.dev", "encoded.dev", *packaged)
        return Preparation(
            self.method.tuning_kind,
            "seqmill.engine.trained.tuning:tune_weights",
            self.settings(**kept),
            reads=tuple(name for name in reads if name not in self.left_out_of_tuning),
            serves=("package",),
            runs_model=True,
        )

    def assets_for_selection(self, settings: Any) -> list[str]:
        """The preparations with which dev is decoded and scored during training."""
        jobs = self.preparations(settings)
        return [
            name
            for name, job in jobs.items()
            if {"package", "score"} & set(job.serves) and not needs_weights(name, jobs)
            if name not in self.method.unused_in_selection(settings)
        ]

    def check(self, settings: Any) -> None:
        """Raise UserError if the sections do not fit together."""
        for part in self.parts:
            part.check(settings)

    def check_training(self, settings: Any) -> None:
        """Like `check`, but called only for experiments that train a model."""
        for part in self.parts:
            part.check_training(settings)

    def check_origin(self, before: Any, now: Any) -> None:
        """Raise UserError if a training cannot start from a model with the settings `before`."""

    def check_averaging(self, settings: Any) -> None:
        """Raise UserError if the mean of such models' weights is not the mean of the models."""

    def ensemble_needs(self, settings: Any) -> dict[str, Any] | None:
        """The values that the members of an ensemble must share, beside their vocabulary and the
        `encode` sections. Each key describes its value in error messages. Returns None if the
        family's search cannot take an ensemble."""
        return None if self.method is SearchMethod else {}

    def dropout_sites(self, settings: Any) -> list[str] | None:
        """The names of the model's dropout sites, so that planning can check a dropout schedule. If
        None, the schedule is checked when training starts."""
        return own_parts_of(settings).dropout_sites()

    def is_lower_better(self, name: str) -> bool:
        """The direction of one of the model's statistics or of the scorer's metrics."""
        if name in (*self.task.lower_is_better, *self.lower_is_better):
            return True
        is_rising = name in self.higher_is_better or RISING_NAME.search(name)
        return name in self.statistics and not is_rising

    def with_selection_decode(self, settings: Any) -> Any:
        """The settings with the `decode` section that holds during training."""
        unused = self.method.unused_in_selection(settings)
        greedy = {key: value for key, value in self.greedy_decode.items() if key not in unused}
        decode = greedy | settings.train.select_decode
        if "decode" not in self.settings.model_fields:
            if decode:
                raise UserError(f"the family `{self.name}` has no section `decode`")
            return settings
        section = checked(type(settings.decode), decode, "decode")
        return settings.model_copy(update={"decode": section})

    def own_modules(self) -> list[str]:
        """The user's modules that define the family or its settings, including their defaults."""
        classes = (*type(self).__mro__[:-1], self.settings)
        return [cls.__module__ for cls in classes if not is_seqmills(cls.__module__)]

    def modules_of(self, *parts: str) -> list[str]:
        """The modules that these parts of METHOD_OF_PART name."""
        views = [view.__module__ for view in self.views] if "encoder" in parts else []
        return [*views, *filter(None, (self._code_of(part).partition(":")[0] for part in parts))]

    def _code_of(self, part: str) -> str:
        named = getattr(self, part, "")
        return named if isinstance(named, str) else named.code


@cache
def _step_sections(family: Any) -> dict[str, tuple[str, ...]]:
    declared = affected_steps(family.settings).items()
    return {
        step: tuple(
            dict.fromkeys(
                [*(key for key, steps in declared if step in steps), *family.sections.get(step, ())]
            )
        )
        for step in STEPS_WITH_SECTIONS
    }
