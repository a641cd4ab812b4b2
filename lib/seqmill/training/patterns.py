"""Settings that name parameters by pattern, such as `gradient_scale: {embedding: 0.1}`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from seqmill.errors import UserError, did_you_mean
from seqmill.models.model import Model


def module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def values_by_name(
    patterns: Mapping[str, float], names: Iterable[str], setting: str
) -> dict[str, float]:
    """The value for each parameter name that a pattern matches, directly or by a parent module.

    If several patterns match, the longest wins. Their order cannot decide, as it is not hashed.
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
    # A tied parameter has several names.
    named = dict(model.named_parameters(remove_duplicate=False))
    frozen = values_by_name(dict.fromkeys(patterns, 0.0), named, "train.freeze")
    for name in frozen:
        named[name].requires_grad_(False)
    if frozen and not any(parameter.requires_grad for parameter in named.values()):
        raise UserError(
            "`train.freeze` leaves nothing to train. To score a model as it is, set "
            "`train.epochs: 0`."
        )
    return model
