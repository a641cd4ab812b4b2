"""What planning asks of the parts of a family: its task, its views and its search.

Planning imports every part, and must not load torch. So a part names the code that does its work
as `module:name`, or imports it where it is used. A job depends on that code, and on all that it
imports.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqmill.settings import Settings

Assets = Mapping[str, Path]
"""The folders of finished preparations, by name."""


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
    runs_model: bool = False
    """Whether it runs the family's model and search. `inputs["family"]` is then the family."""
    is_inherited: bool = True
    """False if a training that starts from the model may prepare it anew."""

    @property
    def is_vocabulary(self) -> bool:
        """Whether the weights are tied to it, as to subwords, so that fine-tuning must inherit
        it."""
        is_learned_with = not {"encode", "train"}.isdisjoint(self.serves)
        return self.is_inherited and is_learned_with and "package" in self.serves


def needs_weights(name: str, preparations: Mapping[str, Preparation]) -> bool:
    """Whether this preparation, or one that it reads, reads the trained weights."""
    reads = preparations[name].reads if name in preparations else ()
    return name == "weights" or any(needs_weights(each, preparations) for each in reads)


class Part:
    """Each method gets all of an experiment's settings, and reads the sections that it knows."""

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return {}

    @classmethod
    def check(cls, settings: Any) -> None:
        """Raise UserError if the sections do not fit together."""

    @classmethod
    def check_training(cls, settings: Any) -> None:
        """Like `check`, but only for experiments that train a model."""

    @classmethod
    def check_training_items(cls, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        """Raise UserError if a model cannot learn from these items as they are written. It is
        called when a training starts."""


def reference_to(code: Callable[..., Any] | str) -> str:
    """`module:name`, by which a job finds a class or function again."""
    return code if isinstance(code, str) else f"{code.__module__}:{code.__qualname__}"
