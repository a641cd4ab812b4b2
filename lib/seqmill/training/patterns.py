"""Settings that name parameters by pattern, such as `gradient_scale: {embedding: 0.1}`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from seqmill.errors import UserError, did_you_mean
from seqmill.networks.model import Model


def module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def values_by_name(
    patterns: Mapping[str, float], names: Iterable[str], setting: str
) -> dict[str, float]:
    """The value of each name that a pattern matches, itself or through a module that holds it.

    The longest pattern decides, not the first, because the order of keys is in no hash.
    """
    names = list(names)
    values: dict[str, float] = {}
    for pattern in sorted(patterns, key=lambda pattern: (len(pattern), pattern)):
        matched = [n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
        if not matched:
            raise UserError(
                f"`{setting}`: `{pattern}` matches no part of the model. "
                + did_you_mean(pattern, {*names, *map(module_of, names)})
            )
        values |= dict.fromkeys(matched, patterns[pattern])
    return values


def freeze(model: Model, patterns: Iterable[str]) -> Model:
    """The model, with no gradient for the parameters that `train.freeze` matches."""
    named = dict(model.named_parameters(remove_duplicate=False))  # A tied one has several names.
    frozen = values_by_name(dict.fromkeys(patterns, 0.0), named, "train.freeze")
    for name in frozen:
        named[name].requires_grad_(False)
    if frozen and not any(parameter.requires_grad for parameter in named.values()):
        raise UserError(
            "`train.freeze` leaves nothing to train. To score a model as it is, set "
            "`train.epochs: 0`."
        )
    return model
