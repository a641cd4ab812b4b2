"""The base class of views."""

from abc import ABC, abstractmethod
from typing import Any

from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Part


class View(Part, ABC):
    """One side of an item as arrays. An example has the fields of all of its family's views.

    A model opens the same views, to augment and batch its examples and to spell its outputs.
    """

    def __init__(self, settings: Any, assets: Assets) -> None:
        self.settings = settings

    @abstractmethod
    def encode(self, item: Any) -> Example:
        """This view's fields of the item's example."""
