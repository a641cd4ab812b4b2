"""What computed a score. Two scores are only compared if that is the same."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqmill.data.part import reference_to
from seqmill.engine.plan.config.variant import Variant
from seqmill.own_code import is_seqmills, metric_name

CODE = "code"

Scorer = dict[str, str]
"""The code, the signature and each library's version, as far as the score records them."""


def scorer_of(variant: Variant, metric: str, score: Mapping[str, Any]) -> Scorer:
    """An edit to the user's code scores again, so among fresh scores its name identifies it."""
    code = next((each for each in variant.metrics if metric_name(each) == metric), None)
    if "signature" in score:  # Any family may call sacreBLEU, and this says all about it.
        return {CODE: "seqmill", "signature": str(score["signature"])} | score.get("libraries", {})
    return {CODE: code or _scorer_of_family(variant), **score.get("libraries", {})}


def _scorer_of_family(variant: Variant) -> str:
    family = variant.family
    code = reference_to(type(family).score_outputs)
    if code.endswith(":Family.score_outputs"):
        code = reference_to(family.scorer)
    return "seqmill" if is_seqmills(code.partition(":")[0]) else code


def mixed_scorers(metric: str, scorers: Iterable[tuple[str, Scorer]]) -> str | None:
    """Why these scores cannot be compared, if so. Each comes with the name of its system."""
    first: dict[str, tuple[str, str]] = {}
    for name, scorer in scorers:
        for key, value in scorer.items():
            other_name, other_value = first.setdefault(key, (name, value))
            if value == other_value:
                continue
            if key == CODE:
                return (
                    f"`{metric}` is computed by `{other_value}` for `{other_name}`, and by "
                    f"`{value}` for `{name}`, so the scores cannot be compared. Give both the same "
                    "metric, or give the two metrics different names."
                )
            return (
                f"`{metric}` was computed with {key} {other_value} for `{other_name}`, and with "
                f"{key} {value} for `{name}`, so the scores cannot be compared. `snakemake all -R "
                "score` scores all again with what is installed now, and trains nothing."
            )
    return None
