"""The jobs of one variant: parse -> prepare -> encode -> train -> package -> decode -> score."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Preparation, reference_to
from seqmill.families.inheritance import inheritance_of, vocabulary_of
from seqmill.families.model_folder import WEIGHTS_FILE, ModelFolder
from seqmill.plan.graph import Graph, for_job
from seqmill.plan.listings import ListFile, with_lists
from seqmill.plan.variant import Variant
from seqmill.settings import File, checked, detach_files
from seqmill.steps.task import ASSET_ROLE
from seqmill.store.code import modules_behind
from seqmill.store.job import Job


class Pipeline:
    """Builds each job when it is first asked for, with the jobs that it reads."""

    def __init__(self, variant: Variant, graph: Graph, find: Callable[[str], "Pipeline"]) -> None:
        self.variant, self._graph, self._find = variant, graph, find
        self._family, self._corpus = variant.family, variant.corpus
        self._built: dict[str, Job] = {}
        self.sections_of = cache(
            lambda step: for_job(variant.settings, self._family.sections[step])
        )

    @property
    def _origin(self) -> "Pipeline | None":
        origin = self.variant.origin
        return self._find(origin.name) if isinstance(origin, Variant) else None

    @cached_property
    def _preparations(self) -> dict[str, Preparation]:
        settings, origin = self.variant.settings, self.variant.origin
        own = self._family.preparations(settings)
        if origin is None:
            return own
        if isinstance(origin, ModelFolder):
            inherited, sections = vocabulary_of(origin), origin.inheritance["sections"]
            stored = checked(self._family.settings, sections)
            before = settings.model_copy(update={key: getattr(stored, key) for key in sections})
        else:
            inherited, before = _vocabulary(self._find(origin.name)._preparations), origin.settings
        if _vocabulary(own) != _vocabulary(self._family.preparations(before)):
            name = settings.train.init_from or settings.train.continue_from
            raise UserError(
                f"it inherits {', '.join(inherited)} from `{name}`, so their settings cannot change"
            )
        return inherited | {name: each for name, each in own.items() if not each.is_vocabulary}

    @cached_property
    def weights(self) -> Job:
        variant, origin = self.variant, self._origin
        inputs = {split: self.job(f"encoded.{split}") for split in ("train", "dev")}
        files = {}
        if origin and variant.settings.train.continue_from:
            if any(origin.weights.inputs[split] is not job for split, job in inputs.items()):
                raise UserError(
                    f"`train.continue_from` needs the train and dev data of "
                    f"`{origin.variant.name}`. For other data, use `init_from`."
                )
            inputs["continued"] = origin.weights
        elif origin:
            inputs["initial"] = origin.weights
        elif isinstance(variant.origin, ModelFolder):
            files["initial"] = File(path=str(variant.origin.path / WEIGHTS_FILE))
        revision = {"revision": variant.keys.revision} if variant.keys.revision else {}
        return self._family_job("train", variant.name, inputs, ("build_model",), files, **revision)

    @cached_property
    def model(self) -> Job:
        job = self._family_job("package", self.variant.name, {"weights": self.weights})
        job.options["heritage"] = inheritance_of(
            self.variant.settings, _vocabulary(self._preparations)
        )
        return job

    @cached_property
    def decoded(self) -> dict[str, Job]:
        splits = [split for split in self._corpus.splits if split != "train"]
        return {split: self.job(f"decoded.{split}") for split in splits}

    @cached_property
    def scored(self) -> dict[str, Job]:
        splits = [split for split in self.decoded if self._corpus.splits[split].has_references]
        return {split: self._score(split) for split in splits}

    @property
    def results(self) -> list[Job]:
        """The jobs whose output a user sees. All others are needed only to make these."""
        return [self.weights, self.model, *self.decoded.values(), *self.scored.values()]

    @property
    def own_jobs(self) -> list[Job]:
        """All but those that supply files."""
        return [*self.results, *self._built.values()]

    def job(self, name: str) -> Job:
        """`weights`, a preparation, or `parsed`, `encoded` or `decoded` with `.<split>`."""
        if name == "weights":
            return self.weights
        if name not in self._built:
            stage, _, split = name.partition(".")
            builders = {"parsed": self._parse, "encoded": self._encode, "decoded": self._decode}
            if name in self._preparations:
                self._built[name] = self._prepare(name)
            elif split in self._corpus.splits:
                self._built[name] = builders[stage](split)
            else:
                raise UserError(
                    f"the corpus `{self._corpus.name}` has no split `{split}`. "
                    + did_you_mean(split, self._corpus.splits)
                )
        return self._built[name]

    def _parse(self, name: str) -> Job:
        known, key = self._graph.parsed, (self._corpus.name, name)
        if key not in known:
            known[key] = self._new_parse(name)
        return known[key]

    def _new_parse(self, name: str) -> Job:
        split = self._corpus.splits[name]
        parts, files = [], dict[str, File | ListFile]()
        for index, (format_name, part) in enumerate(split.parts):
            plain, own_files = detach_files(part, f"{index}.")
            parts.append({"format": format_name, "settings": plain})
            files |= with_lists(part, own_files, f"{index}.")
        share = {"share": list(split.share)} if split.share else {}
        job = Job(
            "parse",
            versions={format_name: part.version for format_name, part in split.parts},
            settings={"parts": parts, "filtered": split.filtered, **share},
            label=f"parse {self._corpus.name}.{name}",
            modules=tuple(type(part).__module__ for _, part in split.parts),
        )
        return self._graph.add(job, files)

    def _prepare(self, name: str) -> Job:
        preparation = self._preparations[name]
        if self._origin and preparation.is_vocabulary:
            return self._origin.job(name)
        plain, unhashed, files = for_job(preparation.settings)
        job = Job(
            preparation.step,
            versions={"preparation": preparation.version},
            settings={"kind": preparation.kind, "settings": plain},
            inputs={role: self.job(role) for role in preparation.reads},
            label=f"{name} {self.variant.name}",
            options={
                "function": reference_to(preparation.function),
                "settings_class": reference_to(type(preparation.settings)),
                "item": reference_to(self._family.item),
                "unhashed": {"settings": unhashed},
            },
            modules=tuple(modules_behind(preparation.function)),
        )
        return self._graph.add(job, files)

    def _encode(self, split: str) -> Job:
        inputs = {"parsed": self.job(f"parsed.{split}")}
        return self._family_job("encode", f"{self._corpus.name}.{split}", inputs, ("encode_items",))

    def _decode(self, split: str) -> Job:
        inputs = {role: self.job(f"{role}.{split}") for role in ("parsed", "encoded")}
        inputs["model"] = self.model
        label = f"{self.variant.name} {split}"
        return self._family_job("decode", label, inputs, ("build_model", "build_search"))

    def _score(self, split: str) -> Job:
        inputs = {role: self.job(f"{role}.{split}") for role in ("parsed", "decoded")}
        inputs["parsed.train"] = self.job("parsed.train")
        return self._family_job("score", f"{self.variant.name} {split}", inputs, ("score_outputs",))

    def _family_job(
        self,
        step: str,
        label: str,
        inputs: dict[str, Job],
        parts: tuple[str, ...] = (),
        more_files: dict[str, File] | None = None,
        **more: Any,
    ) -> Job:
        family = self._family
        plain, unhashed, files = self.sections_of(step)
        assets = {
            ASSET_ROLE + name: self.job(name)
            for name, preparation in self._preparations.items()
            if step in preparation.serves
        }
        job = Job(
            step,
            versions={"family": family.versions.get(step, 1)},
            settings={"family": family.name, "sections": plain, **more},
            inputs=inputs | assets,
            label=f"{step} {label}",
            options={"unhashed": {"sections": unhashed}},
            modules=tuple(module for part in parts for module in family.modules_of(part)),
        )
        return self._graph.add(job, files | (more_files or {}))


def _vocabulary(preparations: dict[str, Preparation]) -> dict[str, Preparation]:
    return {name: each for name, each in preparations.items() if each.is_vocabulary}
