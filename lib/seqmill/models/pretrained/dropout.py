"""Dropout sites in transformers' models, which keep their proportions in three ways."""

import dis
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from torch import nn

from seqmill.models.layers.dropout import Site

DROPOUT_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_DROPOUT = re.compile("dropout|pdrop")


@dataclass
class NumberSite:
    """A proportion that is an attribute of a layer or of a config."""

    holder: Any
    attribute: str

    @property
    def proportion(self) -> float:
        return getattr(self.holder, self.attribute)

    @proportion.setter
    def proportion(self, value: float) -> None:
        setattr(self.holder, self.attribute, float(value))


def find_sites(network: nn.Module) -> tuple[dict[str, Site], list[str]]:
    """The sites that a schedule can set, and the names of whatever else drops something at random:
    LayerDrop, stochastic depth, and dropout that was left out when the network was built."""
    sites: dict[str, Site] = {}
    unreached = []
    for place, layer in network.named_modules():
        if isinstance(layer, DROPOUT_LAYERS):
            sites[place] = NumberSite(layer, "p")
        elif isinstance(layer, nn.Identity) and "drop" in place.rpartition(".")[2]:
            unreached.append(place)
        for holder, attribute in _numbers_about_dropping(layer):
            name = ".".join(filter(None, [place, "" if holder is layer else "config", attribute]))
            is_dropout = _DROPOUT.search(attribute) or "Dropout" in type(layer).__name__
            if is_dropout and "layer" not in attribute:
                sites[name] = NumberSite(holder, attribute)
            else:
                unreached.append(name)
    return sites, unreached


def _numbers_about_dropping(layer: Any) -> Iterator[tuple[Any, str]]:
    config = getattr(layer, "config", None)
    places = [(layer, name) for name in vars(layer)]
    places += [(config, name) for name in _read_from_config(layer.__class__)]
    for holder, name in places:
        if "drop" in name and type(getattr(holder, name, None)) in (int, float):
            yield holder, name


@cache
def _read_from_config(layer_class: Any) -> list[str]:
    """Each `name` for which the class's `forward` reads `config.name`."""
    if not inspect.isfunction(forward := inspect.unwrap(layer_class.forward)):
        return []
    steps = pairwise(dis.get_instructions(forward))
    return sorted({b.argval for a, b in steps if a.argval == "config" and b.opname == "LOAD_ATTR"})
