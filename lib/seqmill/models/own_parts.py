"""Putting the user's own layers and loss terms into a built-in model."""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from seqmill.errors import UserError
from seqmill.models.model import Loss, Model
from seqmill.models.settings.own import ExtensibleModelSettings, LossTerm, Replacement
from seqmill.models.weights import tensors_of
from seqmill.own_code import import_own

LOSS_MODULES = "own_losses"
"""The submodule that holds the weights of loss terms."""
_TORCHS_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))


@dataclass
class OwnParts:
    """What `add_own_parts` changed in a model."""

    places: list[str] = field(default_factory=list)
    """The names of the user's modules."""
    former_names: dict[str, str] = field(default_factory=dict)
    """For each built-in weight that is still in the model, the name that it had before."""
    training_mark: str | None = None
    """In a pretrained model, the name of a buffer that is 1 once the model has been trained."""

    def holds(self, weight: str) -> bool:
        return any(weight.startswith(f"{place}.") for place in self.places)


def own_parts_in(model: nn.Module) -> OwnParts:
    return vars(model).get("_own_parts", OwnParts())


def add_own_parts(model: Model, settings: ExtensibleModelSettings) -> None:
    """Apply `model.replace` and `model.losses` in place. Other weights keep their initial
    values."""
    if not settings.replace and not settings.losses:
        return
    built_in = model.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in tensors_of(model).items()}
    own = OwnParts([LOSS_MODULES])
    # Sorted, because the order of a config's keys is in no hash.
    for name, replacement in sorted(settings.replace.items()):
        own.places += _replace(model, replacement, f"model.replace.{name}")
    terms = [_AddedTerm(model, name, term) for name, term in sorted(settings.losses.items())]
    if modules := {
        term.name: term.compute for term in terms if isinstance(term.compute, nn.Module)
    }:
        model.add_module(LOSS_MODULES, nn.ModuleDict(modules))
    if model.from_assets and settings.replace:
        # The user's layers are saved even if frozen, as a new weight may have a pretrained one's
        # name. So the weights file needs a mark to tell whether they were trained.
        model.from_assets = frozenset(name for name in model.from_assets if not own.holds(name))
        model.get_submodule(own.places[-1]).register_buffer("is_trained", torch.tensor(0))
        own.training_mark = f"{own.places[-1]}.is_trained"
    _keep_shared_weights(model, built_in)
    check_weights_are_registered(model)
    own.former_names = {
        name: first_names[id(tensor)]
        for name, tensor in model.state_dict(keep_vars=True).items()
        if id(tensor) in first_names
    }
    vars(model)["_own_parts"] = own


def check_own_layers(model: Model) -> None:
    """Check that, with the replaced layers, stepwise decoding matches the forward pass of
    training."""
    if own_parts_in(model).places[1:] and not next(model.parameters()).is_meta:
        was_training = model.training
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            whole_and_stepwise = model.eval().whole_and_stepwise()
        model.train(was_training)
        if whole_and_stepwise and not torch.allclose(
            *whole_and_stepwise, atol=1e-3, rtol=1e-3, equal_nan=True
        ):
            raise UserError(
                "`model.replace`: with your layer, the model gives other probabilities one step "
                "at a time, as search runs it, than for a whole sequence, as training does. The "
                "layer must not look ahead or mix the sentences of a batch, and can see earlier "
                "steps only through the built-in attention or the recurrent state."
            )


def _unregistered_values(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield (name, value) for what the module holds that torch neither trains nor saves: plain
    attributes, also inside lists, tuples and dicts, and non-persistent buffers."""
    for place, part in module.named_modules():
        # These modules recompute such tensors from their parameters in each call, as `weight_norm`
        # does.
        if isinstance(part, nn.RNNBase) or (part._forward_pre_hooks and not part._modules):
            continue
        held = {k: v for k, v in vars(part).items() if k not in _TORCHS_OWN_ATTRIBUTES}
        held |= {name: part._buffers[name] for name in part._non_persistent_buffers_set}
        for attribute, value in held.items():
            for each in tree_leaves(value):
                yield f"{place}.{attribute}".lstrip("."), each


def _keep_shared_weights(model: Model, built_in: dict[str, Any]) -> None:
    """Register on the model any shared weight whose only owner was a replaced layer. For example,
    the HMM output layer reads the decoder's embeddings directly."""
    for attribute, value in list(vars(model).items()):
        if isinstance(value, tuple) and len(value) == 1:
            is_built_in = any(value[0] is each for each in built_in.values())
            if is_built_in and not any(value[0] is each for each in model.parameters()):
                model.register_parameter(attribute.lstrip("_"), value[0])


def check_weights_are_registered(model: Model) -> None:
    registered = set(map(id, model.parameters()))
    for name, value in _unregistered_values(model):
        weights = value.parameters() if isinstance(value, nn.Module) else [value]
        if any(isinstance(each, nn.Parameter) and id(each) not in registered for each in weights):
            raise UserError(
                f"`model`: `{name}` keeps weights in a plain list, tuple or dict, where they would "
                "be neither trained nor saved. Use torch's `nn.ModuleList`, `nn.ModuleDict` or "
                "`nn.ParameterList`."
            )


def check_random_tensors_are_saved(
    new: nn.Module, build_again: Callable[[], nn.Module], key: str
) -> None:
    """Refuse a random tensor that is not saved, as it would be drawn again when the model is
    loaded."""

    def unsaved(module: nn.Module) -> list[tuple[str, Tensor]]:
        held = _unregistered_values(module)
        return [(name, each) for name, each in held if type(each) is Tensor and not each.is_meta]

    if first := unsaved(new):
        with torch.random.fork_rng(devices=[]):
            second = unsaved(build_again())
        for (name, one), (_, other) in zip(first, second, strict=False):
            if one.shape == other.shape and not torch.allclose(one, other, equal_nan=True):
                raise UserError(
                    f"`{key}`: `{name}` is drawn at random but not saved, so search would get "
                    "other values than training. Make it an `nn.Parameter`, or keep it with "
                    "`register_buffer`."
                )


def _replace(model: Model, replacement: Replacement, key: str) -> list[str]:
    """Apply one entry of `model.replace`, and return the names of the replaced layers."""
    build = import_own(replacement.by)
    layers = _matching_layers(model, replacement.layer, key)
    for place, old in layers.items():
        form = ". It is built as `Class(old_layer, **params)`."
        _check_call(build, replacement.by, key, form, old, **replacement.params)
        new = build(old, **replacement.params)
        if not isinstance(new, nn.Module):
            raise UserError(
                f"`{key}`: `{replacement.by}` must give a torch module, not {type(new).__name__}"
            )
        again = partial(_build_on_copy, build, old, replacement.params)
        check_random_tensors_are_saved(new, again, key)
        parent, _, attribute = place.rpartition(".")
        model.get_submodule(parent).add_module(attribute, new)
    return list(layers)


def _build_on_copy(build: Any, old: nn.Module, params: dict[str, Any]) -> nn.Module:
    return build(deepcopy(old), **params)


def _matching_layers(model: Model, pattern: str, key: str) -> dict[str, nn.Module]:
    """The outermost layers that match, of those whose `forward` the model calls."""
    layers = {
        name: module
        for name, module in model.named_modules()
        if name and type(module).forward is not nn.Module.forward
    }
    for name, module in model.named_modules():
        # The parent uses these layers' weights without calling their `forward`.
        for part in getattr(module, "inlined", ()):
            layers.pop(f"{name}.{part}", None)
    matching: dict[str, nn.Module] = {}
    for name, module in layers.items():
        if fnmatchcase(name, pattern) and not any(name.startswith(f"{n}.") for n in matching):
            matching[name] = module
    if not matching:
        kinds = (".".join("*" if p.isdigit() else p for p in name.split(".")) for name in layers)
        raise UserError(
            f"`{key}.layer`: `{pattern}` matches no layer that the model calls. "
            f"The layers are: {', '.join(dict.fromkeys(kinds))}."
        )
    return matching


def _check_call(
    code: Any, reference: str, key: str, hint: str, /, *arguments: Any, **params: Any
) -> None:
    try:
        inspect.signature(code).bind(*arguments, **params)
    except TypeError as error:
        raise UserError(
            f"`{key}`: cannot call `{reference}` with these `params`: {error}{hint}"
        ) from None


class _AddedTerm:
    """Hooks that collect some layers' outputs during the model's `forward`, and add the term."""

    def __init__(self, model: Model, name: str, settings: LossTerm) -> None:
        self.name, self._settings, self._key = name, settings, f"model.losses.{name}"
        code = import_own(settings.by)
        arguments = () if isinstance(code, type) else ("model", "batch", "outputs")
        _check_call(code, settings.by, self._key, "", *arguments, **settings.params)
        self.compute: Callable[..., Tensor] = (
            partial(code, **settings.params) if arguments else code(**settings.params)
        )
        self._outputs: dict[str, Any] | None = None  # None outside `forward`, as in search.
        if settings.layer:
            for place, layer in _matching_layers(model, settings.layer, self._key).items():
                layer.register_forward_hook(partial(self._collect, place))
        model.register_forward_pre_hook(self._start)
        model.register_forward_hook(self._add)

    def _start(self, model: nn.Module, arguments: tuple) -> None:
        self._outputs = {}

    def _collect(self, place: str, layer: nn.Module, arguments: tuple, output: Any) -> None:
        if self._outputs is not None:
            # Cloned, as the model may then modify the output in place, for example with a ReLU.
            self._outputs[place] = tree_map_only(Tensor, Tensor.clone, output)

    def _add(self, model: nn.Module, arguments: tuple, loss: Loss) -> None:
        outputs, self._outputs = self._outputs, None
        term = self.compute(model, arguments[0], outputs)
        if not isinstance(term, Tensor) or term.ndim:
            found = f"the shape {list(term.shape)}" if isinstance(term, Tensor) else repr(term)
            raise UserError(
                f"`{self._key}`: `{self._settings.by}` must return a tensor with one number, its "
                f"sum over the batch, but it returned {found}"
            )
        if (curve := f"{self.name}_loss") in loss.statistics:
            raise UserError(f"`{self._key}`: the model has its own `{curve}`. Choose another name.")
        loss.statistics[curve] = (term, loss.weight)
        if model.training:  # The dev loss stays comparable with that of a model without the term.
            loss.total = loss.total + self._settings.weight * term


def with_new_weights(
    model: Model, stored: dict[str, Tensor]
) -> tuple[dict[str, Tensor], list[str], list[str]]:
    """Adapt the weights of an `init_from` model to a model with the user's own layers and terms.

    Returns (the weights under this model's names, the names of those that are newly initialised,
    the names of the stored weights that are not used).
    """
    own = own_parts_in(model)
    if not own.places:  # The stored model may still have had loss terms with weights.
        unused = sorted(name for name in stored if name.startswith(f"{LOSS_MODULES}."))
        return {name: each for name, each in stored.items() if name not in unused}, [], unused
    weights, new, used = {}, [], set()
    for name, tensor in tensors_of(model).items():
        source = name if name in stored else own.former_names.get(name, name)
        if own.holds(name) and (source not in stored or stored[source].shape != tensor.shape):
            weights[name] = tensor.detach()
            new.append(name)
        elif source in stored:
            weights[name] = stored[source]
            used.add(source)
    unused = sorted(stored.keys() - used)
    # An unused weight outside the user's parts means that the architectures differ. It is kept, so
    # that `load_weights` reports it.
    weights |= {name: stored[name] for name in unused if not own.holds(name)}
    return weights, new, unused
