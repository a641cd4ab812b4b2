"""The graph of jobs. Equal jobs are one object, whichever experiments ask for them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from seqmill.data.part import Preparation, reference_to
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.jobs.code_versions import CodeVersions
from seqmill.engine.plan.jobs.listings import ListFile, Listings, OutputFinder, with_lists
from seqmill.engine.plan.jobs.local_files import LocalFiles
from seqmill.engine.steps import STEPS
from seqmill.engine.store.code.fingerprints import hash_of_own_code
from seqmill.engine.store.context import FILE_ROLE
from seqmill.engine.store.job import Job
from seqmill.engine.store.opened.files import texts_given
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.models.settings.own import own_modules
from seqmill.own_code import is_seqmills, module_of
from seqmill.settings import File, Settings, detach_files, take_unhashed


class Graph:
    def __init__(
        self,
        local_files: LocalFiles,
        find_output: OutputFinder,
        code_versions: CodeVersions | None = None,
    ) -> None:
        self.jobs: dict[str, Job] = {}
        self.local_files, self.find_output = local_files, find_output
        self.parsed: dict[tuple[str, str], Job] = {}  # By corpus and split.
        self._code_versions = code_versions or CodeVersions(local_files.digests)
        self._by_first_hash: dict[str, Job] = {}
        self._listings = Listings(local_files, find_output, self.add)
        self._under_way: list[str] = []

    def with_outputs(self, find_output: OutputFinder) -> "Graph":
        """The same jobs, for experiments that change a corpus or a step. The names of those then
        lead to other jobs."""
        other = copy(self)
        other.find_output, other.parsed = find_output, {}
        other._listings = Listings(self.local_files, find_output, other.add)
        return other

    def add(self, job: Job, files: Mapping[str, File | ListFile] | None = None) -> Job:
        """Complete the job with its step's version, code and files, and add it to the graph. If an
        equal job is already there, return that one."""
        step = STEPS[job.step]
        job.versions[job.step], job.modules = step.version, (step.__module__, *job.modules)
        for role, file in (files or {}).items():
            self._supply(job, role, file)
        if (known := self._by_first_hash.setdefault(job.first_hash, job)) is job:
            self._code_versions.choose(job)
            # A text in `params` may be a path, to what a rule or another job has yet to write.
            has_own_code = job.step == "step" or not all(map(is_seqmills, job.modules))
            for text in texts_given(job.settings) if has_own_code else ():
                job.awaits += self.local_files.awaited(Path(text)) if "/" in text else []
            self.jobs[job.hash] = job
        known.awaits += [each for each in job.awaits if each not in known.awaits]
        return known

    def remember(self) -> None:
        """Save what planning has learned about files and code, for later commands."""
        self.local_files.digests.save()
        self._code_versions.remember()

    def parsed_split(self, corpus: Corpus, split: str) -> Job:
        corpus, split = corpus.owner_of(split)
        if (key := (corpus.name, split)) not in self.parsed:
            corpus.check_has(split)
            with self.building(f"the split {corpus.name}.{split}"):
                job = self.parsed[key] = self._parse_job(corpus, split)
                if corpus.splits[split].share:
                    others = (self._parse_job(corpus, n) for n in corpus.splits if n != split)
                    job.options["other_splits"] = [other.address for other in others]
        return self.parsed[key]

    def _parse_job(self, corpus: Corpus, name: str) -> Job:
        split, parts = corpus.splits[name], []
        files: dict[str, File | ListFile] = {}
        for index, (format_name, part) in enumerate(split.parts):
            plain, own_files = detach_files(part, f"{index}.")
            parts.append({"format": format_name, "settings": plain})
            files |= with_lists(part, own_files, f"{index}.")
        settings = {"parts": parts, "filtered": split.filtered}
        if split.share:
            settings["share"] = list(split.share)
        modules = tuple(type(part).__module__ for _, part in split.parts)
        # The code of a user's format is hashed, like that of a step, so a fixed reader parses
        # again.
        if own := [module for module in modules if not is_seqmills(module)]:
            settings["code"] = hash_of_own_code(own)
        versions = {format_name: part.version for format_name, part in split.parts}
        label = f"parse {corpus.name}.{name}"
        return self.add(Job("parse", versions, settings, label=label, modules=modules), files)

    def prepared(
        self, preparation: Preparation, inputs: dict[str, Job], owner: Family | Corpus, label: str
    ) -> Job:
        """`inputs` has a job for each name that the preparation `reads`."""
        plain, unhashed, files = self.for_job(preparation.settings)
        settings_class = type(preparation.settings)
        family = owner if preparation.runs_model and isinstance(owner, Family) else None
        model_code = family and [*family.own_modules(), *family.modules_of("model", "search")]
        job = Job(
            preparation.step,
            versions={"preparation": preparation.version},
            settings={"kind": preparation.kind, "settings": plain},
            inputs=inputs,
            label=label,
            options={
                "function": reference_to(preparation.function),
                "settings_class": reference_to(settings_class),
                "item": reference_to(owner.item),
                "family": family and family.name,
                "unhashed": {"settings": unhashed},
            },
            modules=(
                module_of(reference_to(preparation.function)),
                settings_class.__module__,
                *own_modules(preparation.settings),
                *(model_code or ()),
            ),
        )
        return self.add(job, files)

    @contextmanager
    def building(self, name: str) -> Iterator[None]:
        """Detect cycles: raise a UserError if the block asks for `name` again while building it."""
        if name in self._under_way:
            circle = " -> ".join([*self._under_way[self._under_way.index(name) :], name])
            raise UserError(f"a step or an experiment needs its own output: {circle}")
        self._under_way.append(name)
        try:
            yield
        finally:
            self._under_way.pop()

    def for_job(
        self, settings: Settings, sections: tuple[str, ...] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, File | ListFile]]:
        """Split the settings, or some sections of them, into (hashed values, unhashed values,
        files)."""
        plain, files = detach_files(settings, sections=sections)
        unhashed = take_unhashed(settings, plain)
        return plain, unhashed, with_lists(settings, files)

    def _supply(self, job: Job, role: str, file: File | ListFile) -> None:
        if isinstance(file, ListFile):
            self._listings.supply(job, role, file)
        elif file.hf:  # Its `member` chooses what is fetched. There is no archive to unpack.
            address = file.model_dump(exclude_defaults=True)
            download = Job("download", {}, address, label=f"download {file.hf}")
            job.inputs[FILE_ROLE + role] = self.add(download)
        elif file.member:
            origin = file.path or file.url or file.pypi or file.output or file.step
            settings = {"archive": {"$file": "archive"}, "member": file.member}
            unpack = Job("download", {}, settings, label=f"unpack {Path(str(origin)).name}")
            archive = file.model_copy(update={"member": None})
            job.inputs[FILE_ROLE + role] = self.add(unpack, {"archive": archive})
        elif file.is_output:
            job.inputs[FILE_ROLE + role], name = self.find_output(file)
            job.settings.setdefault("outputs", {})[role] = name
        elif file.path:
            path = Path(file.path).expanduser()
            job.files[role] = self.local_files.identify(path, file.sha256)
            job.awaits += self.local_files.awaited(path)
        else:
            job.inputs[FILE_ROLE + role] = self._download(file)

    def _download(self, file: File) -> Job:
        address = {"url": file.url} if file.url else {"pypi": file.pypi}
        label = f"download {file.pypi or str(file.url).partition('?')[0].rpartition('/')[2]}"
        job = self.add(Job("download", {}, address, label=label))
        if file.name:
            job.options["name"] = file.name
        sha256 = file.sha256 and file.sha256.lower()
        if sha256 and job.options.setdefault("sha256", sha256) != sha256:
            raise UserError(f"the config gives {file.url or file.pypi} two different `sha256`")
        return job
