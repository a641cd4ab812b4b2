"""Identifies the user's local files by content, and remembers that after they are moved away."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from seqmill.engine.plan.registry import configs_of_this_project, last_seen
from seqmill.engine.store.digests import Digests
from seqmill.engine.store.job import LocalFile, hash_of
from seqmill.errors import UserError, near_name
from seqmill.files.streams import is_pattern, matching

RuleFinder = Callable[[Path], Path | None]
"""Given a path, returns the output of the user's Snakemake rule that creates it, if any."""


class LocalFiles:
    def __init__(self, results: Path, find_rule: RuleFinder) -> None:
        self.digests, self._find_rule = Digests(results), find_rule
        self.seen: dict[str, str] = {}
        """The digest of each file, for the config's entry in the registry."""
        self.missing: dict[str, str] = {}
        """A warning for each file that is missing but was seen in an earlier run."""
        self.is_provisional = False
        """Whether some hashes are placeholders, because a file that they cover is yet to be
        written."""

    @cached_property
    def last_seen(self) -> Callable[[str], str | None]:
        results = self.digests.results
        return partial(last_seen, configs_of_this_project(results), results)

    def awaited(self, path: Path) -> list[Path]:
        """The output of the user's Snakemake rule that must run before the file is read, if any."""
        return [output] if (output := self._find_rule(path)) else []

    def identify(self, path: Path, sha256: str | None) -> LocalFile:
        if not path.exists() and not (is_pattern(path) and matching(path)):
            return self.as_last_seen(path, str(path), _explain_missing(path))
        digest = self.seen[str(path)] = self.digests.of(path)
        if sha256 and digest != sha256.lower():
            fault = f"{path} has the sha256 {digest}, where the config expects {sha256}"
            if not self.awaited(path):
                raise UserError(fault)
            return LocalFile(str(path.absolute()), digest, missing=fault)
        return LocalFile(str(path.absolute()), digest)

    def as_last_seen(self, path: Path, key: str, fault: str) -> LocalFile:
        """Identify a missing file by the digest that it last had.

        Finished results do not need their raw data, so `fault`, the error message, is raised only
        by a job that has to run, or if the file was never seen.
        """
        if digest := self.last_seen(key):
            self.seen[key] = digest
            if not self.awaited(path):
                gone = fault.partition(". ")[0].rstrip(".")
                self.missing[key] = (
                    f"{gone}. Results that were made from the content last seen there (digest "
                    f"{digest[:12]}) are still used."
                )
        elif self.awaited(path):
            digest, self.is_provisional = hash_of(key), True
        else:
            raise UserError(fault)
        return LocalFile(str(path.absolute()), digest, missing=fault)


def _explain_missing(path: Path) -> str:
    if is_pattern(path):
        return f"no file matches {path} (from {Path.cwd()})."
    beside = [entry.name for entry in path.parent.glob("*")]
    nearest = near_name(path.name, sorted(beside))
    hint = f" Did you mean {path.with_name(nearest)}?" if nearest else ""
    return f"there is no file {path} (from {Path.cwd()}).{hint}"
