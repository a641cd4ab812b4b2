"""The base class of tasks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from seqmill.data.corpora.format import Item
from seqmill.data.part import Part
from seqmill.errors import UserError
from seqmill.settings import Settings

Scores = dict[str, dict[str, Any]]
"""{metric: {value, low, high, ...}}"""


class Task(Part):
    """What is learned from a corpus's items, and how outputs are scored. It knows no model, so the
    scores of all families that name it can be compared. Its outputs are in `outputs.py`."""

    name: ClassVar[str] = "a task of your own"
    item: ClassVar[type[Item]]
    side: ClassVar[str]
    """Which of an item's texts is the target."""
    scorer: ClassVar[str]
    """`function(items, decoded, settings, assets, out)`, which gives the Scores."""
    score_names: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    sections: ClassVar[Mapping[str, Settings]] = {}
    """The sections that the scorer reads, each with the value for a family that lacks it."""
    quick_scorer: ClassVar[str | None] = None
    """`function(outputs, items, settings)`, which gives the values of `quick_scores` alone. It
    serves to choose epochs and weights on dev."""
    quick_scores: ClassVar[tuple[str, ...]] = ()
    scores_lines: ClassVar[bool] = True
    """Whether scoring needs only the `hyp` file, so that outputs of other systems can be scored."""
    meaningless: ClassVar[Mapping[str, str]] = {}
    """The features of `families/features.py` that have no meaning here, each with the reason."""

    @classmethod
    def way_of_scoring(cls, sections: dict[str, Any], scored: Path) -> Any:
        """Two systems' scores on the same items are comparable if this is equal. `sections` are the
        settings that the scorer got, and `scored` is the score job's result."""
        return sections


def refuse_stream(settings: Any, items: str) -> None:
    if settings.train.order == "stream":
        raise UserError(f"`train.order: stream` is for running text, not for {items}")


WITHOUT_AUDIO = dict.fromkeys(("augment", "long recordings"), "the items hold no audio")
