"""The jobs of one variant. Each step declares its own inputs, and `Pipeline` connects them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from seqmill.data.mixture import role_of
from seqmill.data.part import Preparation
from seqmill.data.views.subwords import SubwordPair
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.jobs.graph import Graph
from seqmill.engine.steps import STEPS
from seqmill.engine.steps.step import Occasion, Step
from seqmill.engine.store.context import ASSET_ROLE
from seqmill.engine.store.job import Job, with_ancestors
from seqmill.engine.trained.folder import ModelFolder
from seqmill.engine.trained.inheritance import asset_copy, vocabulary_of
from seqmill.errors import UserError
from seqmill.settings import Settings, checked
from seqmill.training.trials import Outcome, State

STEP_OF_PRODUCT = {step.product: step for step in STEPS.values() if step.product}
WITHOUT_SPLIT = {
    "classes": "The classes are read from it. A model that is used as it is can take them from "
    "`classes` instead.",
    "examples": "`prompt.examples` are drawn from it. Add the split, or set them to 0.",
    "language-model": "The `language_model` is learned from it. Add the split, or give "
    "`language_model.file`.",
    "tuning": "The weights of the `language_model` are tuned on it. Add the split, or set them in "
    "`decode`.",
}
"""What to do if the corpus lacks a split that one of these preparations reads."""


class Pipeline:
    """Builds each job when it is first asked for, with the jobs that it reads."""

    def __init__(
        self,
        variant: Variant,
        graph: Graph,
        find: Callable[[str], "Pipeline"],
        planners: Mapping[str, Callable[["Pipeline", str], Job]],
    ) -> None:
        """`planners` make a job for a split, by step. Other steps just get what they `read`."""
        self.variant, self.graph, self.find, self._planners = variant, graph, find, planners
        self._family = variant.family
        self._jobs: dict[str, Job] = {}
        self._prepared: dict[str, Job] = {}
        self.names = variant.names
        self.suggestion: Job | None = None
        """For a trial, the job that chose its values."""
        self.outcome: Outcome | None = None
        """For a trial, how it ended, once that is known."""
        self.earlier_trials: Callable[[], Iterable[Pipeline]] = tuple
        """The trials of the studies from which its settings come."""
        self.training_key = ""
        """Equal for a complete trial and an experiment that would repeat its training."""
        self.sections_of = cache(
            lambda step: graph.for_job(variant.settings, self._family.step_sections.get(step, ()))
        )

    def job(self, name: str, remedy: str = "") -> Job:
        """The job for a product name, such as `weights` or `decoded.test`, or for a preparation."""
        product, _, split = name.partition(".")
        if product not in STEP_OF_PRODUCT:
            return self.prepared(name)
        if name not in self._jobs:
            if split and split not in (corpus := self.variant.corpus).splits:
                corpus.check_has(split, remedy)
                parts = ", ".join(f"`{each}`" for each in corpus.parts_of(split))
                raise UserError(f"a mixture has a `{split}` for each corpus: {parts}")
            step = STEP_OF_PRODUCT[product].name
            if step == "parse":  # It depends on no experiment.
                self._jobs[name] = self.graph.parsed_split(self.variant.corpus, split)
            elif step == "encode":
                self._jobs[name] = self.encoding(self.job(f"parsed.{split}"), split)
            elif planner := self._planners.get(step):
                self._jobs[name] = planner(self, split)
            else:
                self._jobs[name] = self.family_job(step, split)
        return self._jobs[name]

    def jobs_as(self, role: str, name: str, remedy: str = "") -> dict[str, Job]:
        """The job under that role. For a mixture's `train` or `dev`, that of each member."""
        product, _, split = name.partition(".")
        parts = self.variant.corpus.parts_of(split) if product in STEP_OF_PRODUCT else ()
        names = [f"{product}.{part}" for part in parts] or [name]
        return {role_of(role, place): self.job(each, remedy) for place, each in enumerate(names)}

    def by_corpus(self) -> list["Pipeline"]:
        """A mixture's results as those of one experiment on each of its members, so that they stand
        beside those of the experiments that have only that corpus."""
        members = self.variant.corpus.members
        return [OnMember(self, each) for each in members if each.splits_to_decode] or [self]

    @property
    def has_model(self) -> bool:
        """A trial has one only once it is known to be complete."""
        if self.suggestion:
            return self.outcome is not None and self.outcome.state == State.COMPLETE
        return self.variant.has_model

    @property
    def is_unfinished_trial(self) -> bool:
        """Whether it is under way, or was pruned or has diverged. It is then never decoded."""
        return bool(self.suggestion) and not self.has_model

    def check_has_model(self) -> None:
        self.variant.check_has_model()
        if not self.has_model:
            state = self.outcome.state if self.outcome else "not finished"
            raise UserError(
                f"`{self.variant.name}` has no model, as that trial is {state}. To train it to "
                f"the end, give an experiment `extends: {self.variant.name}`."
            )

    @cached_property
    def _splits(self) -> dict[Occasion | None, list[str]]:
        """For each `Step.one_result_per`. "" stands for a job that belongs to no split."""
        outputs, splits = self.variant.keys.outputs, self.variant.corpus.splits
        decoded = list(outputs or self.variant.corpus.splits_to_decode)
        decoded *= not self.is_unfinished_trial
        return {
            "training": [""] if self.variant.trains else [],
            "model": [""] if self.has_model else [],
            "decoded split": decoded,
            "scored split": [name for name in decoded if splits[name].has_references],
        }

    @cached_property
    def result_of(self) -> dict[Job, list[tuple[Step, str]]]:
        """The jobs whose output a user sees, in dependency order, each with its step and split.
        Splits with equal content share one job."""
        found: dict[Job, list[tuple[Step, str]]] = {}
        for product, step in STEP_OF_PRODUCT.items():
            for split in self._splits.get(step.one_result_per, ()):
                job = self.job(f"{product}.{split}" if split else product)
                found.setdefault(job, []).append((step, split))
        return {job: found[job] for job in with_ancestors(found) if job in found}

    @property
    def results(self) -> list[Job]:
        return list(self.result_of)

    @property
    def own_jobs(self) -> list[Job]:
        """The variant's jobs, except those that only supply files, such as downloads."""
        return [*self.results, *self._jobs.values(), *self._prepared.values()]

    @property
    def weights(self) -> Job:
        return self.job("weights")

    @property
    def model(self) -> Job:
        return self.job("model")

    @property
    def decoded(self) -> dict[str, Job]:
        return {split: self.job(f"decoded.{split}") for split in self._splits["decoded split"]}

    @property
    def scored(self) -> dict[str, Job]:
        return {split: self.job(f"scored.{split}") for split in self._splits["scored split"]}

    @property
    def origin(self) -> "Pipeline | None":
        """The experiment whose model the training starts from."""
        origin = self.variant.origin
        return self.find(origin.name) if isinstance(origin, Variant) else None

    @property
    def first_model(self) -> "Pipeline | None":
        """The pipeline of the first entry of `models`, whose vocabulary and training data apply
        here."""
        source = self.variant.members[0].source if self.variant.members else None
        return self.find(source.name) if isinstance(source, Variant) else None

    @property
    def stages(self) -> list["Pipeline"]:
        """The recogniser and the translator of a cascade."""
        return [self.find(each.name) for each in self.variant.stages]

    @property
    def trainings(self) -> list[Job]:
        """The training jobs behind this variant's model. A model folder has none."""
        if self.variant.trains:
            return [self.weights]
        sources = (member.source for member in self.variant.members)
        pipelines = (self.find(each.name) for each in sources if isinstance(each, Variant))
        return list(dict.fromkeys(job for pipeline in pipelines for job in pipeline.trainings))

    @property
    def training_data(self) -> Job | None:
        """The parsed split that the model was trained on, or else the corpus's `train`, if any.
        Of a mixture, the first."""
        if self.first_model:
            return self.first_model.training_data
        if self.stages:
            return self.stages[0].training_data
        first = next(iter(self.variant.corpus.parts_of("train")), None)
        return self.job(f"parsed.{first}") if first else None

    @cached_property
    def preparations(self) -> dict[str, Preparation]:
        if self.first_model:
            return self.first_model.preparations
        if self.variant.members:
            return self._preparations_of_folder(self.variant.members[0].source)
        settings, origin = self.variant.settings, self.variant.origin
        own = self._family.preparations(settings)
        if origin is None:
            tags = [member.tag or "" for member in self.variant.corpus.members]
            return SubwordPair.reserving(own, tags) if any(tags) else own
        if isinstance(origin, ModelFolder):
            inherited, sections = vocabulary_of(origin), origin.inheritance["sections"]
            stored = checked(self._family.settings, sections)
            before = settings.model_copy(update={key: getattr(stored, key) for key in sections})
        else:
            inherited, before = self.find(origin.name).vocabulary, origin.settings
        if _vocabulary(own) != _vocabulary(self._family.preparations(before)):
            name = settings.train.init_from or settings.train.continue_from
            if not before.train.epochs and not before.train.init_from:
                raise UserError(
                    f"`{name}` has `epochs: 0`, and has learned nothing to start from. Write "
                    f"`extends: {name}` instead of `train.init_from`, and set `train.epochs`."
                )
            raise UserError(
                f"the experiment inherits {', '.join(inherited)} from `{name}`, so their settings "
                "cannot change"
            )
        return inherited | {name: each for name, each in own.items() if not each.is_vocabulary}

    def _preparations_of_folder(self, folder: Any) -> dict[str, Preparation]:
        """The preparations that encoding and scoring need. They are copied from the model folder,
        or else computed from the corpus's `train` split."""
        found = {}
        for name, preparation in self._family.preparations(self.variant.settings).items():
            if {"encode", "score"} & set(preparation.serves) and name in folder.assets:
                found[name] = asset_copy(folder, name, preparation.serves)
            elif "score" in preparation.serves and self.training_data:
                found[name] = preparation
        return found | vocabulary_of(folder)

    @property
    def vocabulary(self) -> dict[str, Preparation]:
        """The preparations that the weights are tied to, such as subwords and feature
        statistics."""
        return _vocabulary(self.preparations)

    def prepared(self, name: str) -> Job:
        """The job of one of the family's preparations."""
        if name not in self._prepared:
            preparation = self.preparations[name]
            if self.first_model:
                job = self.first_model.prepared(name)
            elif self.origin and preparation.is_vocabulary:
                job = self.origin.prepared(name)
            else:
                remedy = WITHOUT_SPLIT.get(name, f"The family prepares its `{name}` from it.")
                inputs: dict[str, Job] = {}
                for role in preparation.reads:
                    is_prepared = role in self.preparations
                    inputs |= (
                        {role: self.prepared(role)}
                        if is_prepared
                        else self.jobs_as(role, role, remedy)
                    )
                job = self.preparation_job(name, preparation, inputs)
            self._prepared[name] = job
        return self._prepared[name]

    def preparation_job(self, name: str, preparation: Preparation, inputs: dict[str, Job]) -> Job:
        return self.graph.prepared(preparation, inputs, self._family, f"{name} {self.variant.name}")

    def inputs_of(self, step: str, split: str = "") -> dict[str, Job]:
        inputs: dict[str, Job] = {}
        for role, name in STEPS[step].reads.items():
            inputs |= self.jobs_as(role, name.format(split=split))
        return inputs

    def encoding(self, parsed: Job, split: str, subject: str = "") -> Job:
        """Experiments share their encoded splits, so the job is named after the corpus."""
        corpus, own = self.variant.corpus.owner_of(split)
        tag = {"tag": corpus.tag} if corpus.tag and self._family.takes_tags else {}
        subject = subject or f"{corpus.name}.{own}"
        return self.family_job("encode", split, {"parsed": parsed}, tag, subject=subject)

    def family_job(self, *arguments: Any, **options: Any) -> Job:
        """`draft`, added to the graph."""
        return self.graph.add(*self.draft(*arguments, **options))

    def draft(
        self,
        step: str,
        split: str,
        inputs: dict[str, Job] | None = None,
        settings: Mapping[str, Any] | None = None,
        files: Mapping[str, Any] | None = None,
        modules: Iterable[str] = (),
        subject: str = "",
    ) -> tuple[Job, dict[str, Any]]:
        """A job with the family's settings, assets and code for that step, and with these further
        settings and modules; and all its files. `subject` replaces the usual end of its label."""
        family, variant = self._family, self.variant
        inputs = self.inputs_of(step, split) if inputs is None else inputs
        plain, unhashed, own_files = self.sections_of(step)
        assets = {
            ASSET_ROLE + name: self.prepared(name)
            for name, preparation in self.preparations.items()
            if step in preparation.serves
        }
        subject = subject or f"{variant.name} {split}"
        job = Job(
            step,
            versions={"family": family.versions.get(step, 1)},
            settings={"family": family.name, "sections": plain, **(settings or {})},
            inputs=inputs | assets,
            label=f"{step} {subject}".rstrip(),
            options={"unhashed": {"sections": unhashed}},
            modules=(*self._family_code(step), *modules),
        )
        return job, {**own_files, **(files or {})}

    def search(
        self, split: str, model: Job, data: dict[str, Job] | None = None, subject: str = ""
    ) -> Job:
        """The job that decodes a split with this model. `data` replaces the split's own jobs."""
        variant = self.variant
        data = data or {role: self.job(f"{role}.{split}") for role in ("parsed", "encoded")}
        # Hashed, so that the outputs of a diverged model are served only while it is set.
        trained = [variant.settings, *(member.settings for member in variant.members)]
        more = {"may_diverge": True} if any(each.train.may_diverge for each in trained) else {}
        job = self.family_job("decode", split, data | {"model": model}, more, subject=subject)
        job.options["searches_on_cpu"] = self._family.method.runs_on_cpu(variant.settings)
        return job

    def _family_code(self, step: str) -> list[str]:
        """The family itself, the defaults of the step's sections, and the parts that it runs."""
        family, parts = self._family, STEPS[step].family_parts
        names = (name.partition(".")[0] for name in family.step_sections.get(step, ()))
        sections = (getattr(self.variant.settings, name, None) for name in names)
        return [
            *(cls.__module__ for cls in type(family).__mro__[:-1]),
            *(type(each).__module__ for each in sections if isinstance(each, Settings)),
            *family.own_modules(),
            *(self.variant.own_layer_modules if "model" in parts else ()),
            *family.modules_of(*parts),
        ]


class OnMember(Pipeline):
    """A mixture's pipeline, seen from one of its corpora."""

    def __init__(self, whole: Pipeline, member: Corpus) -> None:
        super().__init__(replace(whole.variant, corpus=member), whole.graph, whole.find, {})
        self.whole, self.suggestion, self.outcome = whole, whole.suggestion, whole.outcome

    def job(self, name: str, remedy: str = "") -> Job:
        product, _, split = name.partition(".")
        return self.whole.job(f"{product}.{self.variant.corpus.name}.{split}" if split else name)

    @cached_property
    def _splits(self) -> dict[Occasion | None, list[str]]:
        owner_of, member = self.whole.variant.corpus.owner_of, self.variant.corpus
        return {
            occasion: [own for at, own in map(owner_of, splits) if at is member or not own]
            for occasion, splits in self.whole._splits.items()
        }


def _vocabulary(preparations: dict[str, Preparation]) -> dict[str, Preparation]:
    return {name: each for name, each in preparations.items() if each.is_vocabulary}
