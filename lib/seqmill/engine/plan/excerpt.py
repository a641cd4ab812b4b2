"""The part of a config that some experiments need."""

from collections.abc import Iterator
from typing import Any

from seqmill.engine.plan.config.scopes import SECTIONS
from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.plan import Plan
from seqmill.settings import Settings, detach_files

Entry = tuple[str, str]
"""A section of the config, and a name in it."""


def excerpt_of(plan: Plan, names: list[str]) -> dict[str, dict[str, Any]]:
    """A minimal config that gives these experiments the same jobs. `resources` are left out."""
    entries = [("experiments", name) for name in reversed(names)]
    for entry in entries:  # The list grows as it is read.
        entries += [each for each in dict.fromkeys(_needs(plan, *entry)) if each not in entries]
    excerpt: dict[str, dict[str, Any]] = {"corpora": {}, "steps": {}, "experiments": {}}
    for section, name in reversed(entries):
        if section == "experiments":
            written = plan.searches.experiments.resolved(name)
        else:
            written = plan.checked.written[section][name]
        excerpt[section][name] = {k: v for k, v in written.items() if k != "resources"}
    return {section: named for section, named in excerpt.items() if named}


def _needs(plan: Plan, section: str, name: str) -> Iterator[Entry]:
    if section == "steps":
        yield from _writers_of_files(plan.config.steps[name])
    elif section == "corpora":
        for split in plan.checked.corpora[name].splits.values():
            for _, part in split.parts:
                yield from _writers_of_files(part)
    else:
        for variant in plan.searches.experiments.variants(name):
            yield from (
                ("corpora", each.name) for each in variant.corpus.members or [variant.corpus]
            )
            for changed in SECTIONS:
                yield from ((changed, each) for each in getattr(variant.keys, changed))
            yield from _writers_of_files(variant.settings)
            yield from _writers_of_files(variant.keys)
            yield from _writers_of_files(variant.rescoring)
            if isinstance(variant.origin, Variant):
                yield "experiments", variant.origin.experiment
            for model in variant.keys.models or variant.keys.cascade or ():
                if other := plan.searches.experiments.experiment_in(model):
                    yield "experiments", other


def _writers_of_files(settings: Settings) -> Iterator[Entry]:
    for file in detach_files(settings)[1].values():
        if file.step:
            yield "steps", file.step
        elif file.corpus:
            yield "corpora", file.corpus
        elif file.experiment:
            yield "experiments", file.experiment.partition("/")[0]
