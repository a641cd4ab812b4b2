"""The part of a config that one experiment needs."""

from collections.abc import Iterator
from typing import Any

from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.plan import CheckedConfig
from seqmill.settings import Settings, detach_files

Entry = tuple[str, str]
"""A section of the config, and a name in it."""


def excerpt_of(config: CheckedConfig, experiment: str) -> dict[str, dict[str, Any]]:
    """A minimal config that gives the experiment the same jobs. `resources` are left out."""
    entries = [("experiments", experiment)]
    for entry in entries:  # The list grows as it is read.
        entries += [each for each in dict.fromkeys(_needs(config, *entry)) if each not in entries]
    excerpt: dict[str, dict[str, Any]] = {"corpora": {}, "steps": {}, "experiments": {}}
    for section, name in reversed(entries):
        if section == "experiments":
            written = config.experiments.resolved(name)
        else:
            written = config.written[section][name]
        excerpt[section][name] = {k: v for k, v in written.items() if k != "resources"}
    return {section: named for section, named in excerpt.items() if named}


def _needs(config: CheckedConfig, section: str, name: str) -> Iterator[Entry]:
    if section == "steps":
        yield from _writers_of_files(config.keys.steps[name])
    elif section == "corpora":
        for split in config.corpora[name].splits.values():
            for _, part in split.parts:
                yield from _writers_of_files(part)
    else:
        for variant in config.experiments.variants(name):
            yield "corpora", variant.corpus.name
            yield from _writers_of_files(variant.settings)
            yield from _writers_of_files(variant.keys)
            yield from _writers_of_files(variant.rescoring)
            if isinstance(variant.origin, Variant):
                yield "experiments", variant.origin.experiment
            for model in variant.keys.models or variant.keys.cascade or ():
                if other := config.experiments.experiment_in(model):
                    yield "experiments", other


def _writers_of_files(settings: Settings) -> Iterator[Entry]:
    for file in detach_files(settings)[1].values():
        if file.step:
            yield "steps", file.step
        elif file.corpus:
            yield "corpora", file.corpus
        elif file.experiment:
            yield "experiments", file.experiment.partition("/")[0]
