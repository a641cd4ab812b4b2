"""The corpora and steps as one experiment sees them, if it changes some of their keys."""

import json
from dataclasses import dataclass
from typing import Any

from seqmill.engine.plan.config.corpora import Corpus, check_corpus
from seqmill.engine.plan.config.keys import Config, StepKeys, errors_at
from seqmill.errors import UserError, did_you_mean
from seqmill.settings import checked, merged

SECTIONS = ("corpora", "steps")
FIXED = {
    "corpora": {"split": "its variants would be scored on other items"},
    "steps": dict.fromkeys(("conda", "resources"), "it belongs to the step's rule"),
}


@dataclass(frozen=True, eq=False)
class Scope:
    corpora: dict[str, Corpus]
    steps: dict[str, StepKeys]


class Scopes:
    def __init__(self, written: Any, keys: Config) -> None:
        self._written = written
        corpora = {name: check_corpus(name, corpus) for name, corpus in keys.corpora.items()}
        self.as_written = Scope(corpora, keys.steps)
        self._changed: dict[str, Scope] = {}

    def of(self, experiment: dict[str, Any], place: str) -> Scope:
        """Experiments that make the same changes share a scope."""
        changes = {section: experiment.get(section) or {} for section in SECTIONS}
        if not any(changes.values()):
            return self.as_written
        if (key := json.dumps(changes, default=str)) not in self._changed:
            with errors_at(place):
                corpora, steps = (self._merged(section, changes[section]) for section in SECTIONS)
                self._changed[key] = Scope(
                    self.as_written.corpora | {n: check_corpus(n, c) for n, c in corpora.items()},
                    self.as_written.steps
                    | {n: checked(StepKeys, s, f"steps.{n}") for n, s in steps.items()},
                )
        return self._changed[key]

    def _merged(self, section: str, changes: Any) -> dict[str, Any]:
        known = self._written.get(section) or {}
        if not (isinstance(changes, dict) and all(isinstance(c, dict) for c in changes.values())):
            raise UserError(
                f"`{section}` must hold changes by name, as in `{section}.<name>.<key>`"
            )
        for name, change in changes.items():
            if name not in known:
                raise UserError(f"`{section}` has no `{name}`. {did_you_mean(str(name), known)}")
            for key in change.keys() & FIXED[section].keys():
                raise UserError(f"`{section}.{name}.{key}` cannot change, as {FIXED[section][key]}")
        return {name: merged(known[name], change) for name, change in changes.items()}
