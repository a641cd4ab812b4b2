"""Low-rank adapters, which peft puts into a network's linear layers."""

import inspect
import re
import warnings
from functools import cache
from typing import Any

from torch import Tensor, nn

from seqmill.data.pretrained.library import transformers
from seqmill.errors import UserError, did_you_mean
from seqmill.models.settings.pretrained import LoraSettings
from seqmill.own_code import import_extra

ADAPTER = "default"


def add_adapters(network: Any, settings: LoraSettings, new: set[str]) -> Any:
    """Change the network in place, and return what can merge the adapters into it again.

    Only the adapters, the `new` parameters and a classifier's or CTC model's head stay trainable.
    """
    peft = import_extra("peft", "pretrained", "`model.lora`")
    body = set(map(id, network.base_model.parameters()))
    has_small_head = not network.can_generate()
    trained = [
        parameter
        for name, parameter in network.named_parameters()
        if name in new or (has_small_head and id(parameter) not in body)
    ]
    linear = [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | transformers.Conv1D)
        and layer is not network.get_output_embeddings()
        and not any(layer.weight is parameter for parameter in trained)
    ]
    config = peft.LoraConfig(
        r=settings.rank, lora_alpha=settings.alpha, target_modules=_chosen(linear, settings.modules)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it right for each layer.
        tuner = peft.LoraModel(network, config, ADAPTER)
    for layer in network.modules():
        if hasattr(layer, "lora_dropout"):  # At 0 peft builds none, which no schedule could raise.
            layer.lora_dropout[ADAPTER] = nn.Dropout(settings.dropout)
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if hasattr(layer, "lora_A") and name in read_but_never_called(parent.__class__):
                layer.__class__ = _with_adapted_weight(layer.__class__)
    for parameter in trained:
        parameter.requires_grad_(True)
    return tuner


@cache
def read_but_never_called(parent_class: Any) -> set[str]:
    """The layers whose `weight` a module uses in their place, as WavLM's attention does."""
    classes = parent_class.__mro__[: parent_class.__mro__.index(nn.Module)]
    source = "".join(map(inspect.getsource, classes))
    return set(re.findall(r"self\.(\w+)\.weight", source)) - set(
        re.findall(r"self\.(\w+)\(", source)
    )


@cache
def _with_adapted_weight(layer_class: Any) -> Any:
    """peft's layer gives the pretrained matrix as its `weight`, so that an adapter which is never
    called would get no gradient. This subclass gives the adapted matrix."""

    def weight(layer: Any) -> Tensor:
        return layer.get_base_layer().weight + layer.get_delta_weight(ADAPTER)

    return type(layer_class.__name__, (layer_class,), {"weight": property(weight)})


def _chosen(layers: list[str], ends: tuple[str, ...]) -> list[str]:
    chosen = []
    for end in ends:
        if not (matches := [name for name in layers if f".{name}".endswith(f".{end}")]):
            raise UserError(
                f"`model.lora.modules`: no linear layer's name ends in `{end}`. "
                + did_you_mean(end, {name.rpartition(".")[2] for name in layers})
            )
        chosen += matches
    return chosen or layers
