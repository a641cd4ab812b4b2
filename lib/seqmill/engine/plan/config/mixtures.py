"""An experiment on several corpora: `corpus: [a, b]`, and `train.mix`."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.keys import MixKeys
from seqmill.engine.plan.config.variant import Variant
from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Family

MOST_MEMBERS = 100


def corpus_called(named: Any, corpora: Mapping[str, Corpus]) -> Corpus:
    """The corpus or the mixture that an experiment's `corpus` names."""
    names = list(map(str, named)) if isinstance(named, list | tuple) else [str(named)]
    if not (named or named == 0):
        raise UserError(f"this key is required. {did_you_mean('', corpora)}")
    if len(names) > MOST_MEMBERS:
        raise UserError(f"it lists {len(names):,} corpora, and the limit is {MOST_MEMBERS}")
    for place, name in enumerate(names):
        if name not in corpora:
            raise UserError(f"there is no corpus `{name}`. {did_you_mean(name, corpora)}")
        if name in names[:place]:
            raise UserError(f"`{name}` stands twice. To see more of it, give `train.mix.weights`.")
    first, *others = members = [corpora[name] for name in names]
    for other in others:
        if other.item is not first.item:
            raise UserError(
                f"`{first.name}` holds {first.item.__name__} items and `{other.name}` holds "
                f"{other.item.__name__} items, so they cannot be mixed"
            )
    return Corpus.mixing(members) if others else first


def check_tags(corpus: Corpus, family: Family) -> None:
    tagged = next((member for member in corpus.members if member.tag), None)
    if tagged and not family.takes_tags:
        raise UserError(
            f"the corpus `{tagged.name}` has a `tag`, but the family `{family.name}` learns no "
            "subwords of a source among which to reserve it. Remove the tag."
        )


def check_has_mixture(place: str, own: Mapping[str, Any], variants: Sequence[Variant]) -> None:
    """`own` is the experiment without what it inherits, as the heir of a mixture may well train on
    one corpus."""
    varied = [*(own.get("sweep") or ()), *((own.get("trials") or {}).get("space") or ())]
    sets_mix = _mix_in(own) or any(f"{key}.".startswith("train.mix.") for key in varied)
    if sets_mix and variants and not any(each.corpus.members for each in variants):
        raise UserError(f"{place}: `train.mix` needs several corpora, as in `corpus: [a, b]`")


def without_other_rule(parent: dict[str, Any], heir: Mapping[str, Any]) -> dict[str, Any]:
    """An heir's `weights` take the place of its parent's `temperature`, and the reverse."""
    if not (_mix_in(heir) and (inherited := _mix_in(parent))):
        return parent
    kept = {key: value for key, value in inherited.items() if key in _mix_in(heir)}
    return parent | {"train": parent["train"] | {"mix": kept}}


def _mix_in(written: Mapping[str, Any]) -> dict[str, Any]:
    mix = train.get("mix") if isinstance(train := written.get("train"), dict) else None
    return mix if isinstance(mix, dict) else {}


def mixing_of(mix: MixKeys, corpus: Corpus) -> dict[str, Any]:
    """`train.mix` as a job's settings hold it: by place, as names are in no hash."""
    names = [member.name for member in corpus.members if "train" in member.splits]
    if len(names) < 2:
        return {}
    if not mix.weights:
        return mix.model_dump(exclude_defaults=True)
    for name in (name for name in mix.weights if name not in names):
        raise UserError(
            f"`train.mix.weights`: `{name}` is no member with a `train` split. "
            + did_you_mean(name, names)
        )
    if lacking := [name for name in names if name not in mix.weights]:
        raise UserError(f"`train.mix.weights` lacks the corpus `{lacking[0]}`")
    total = sum(mix.weights.values())
    return {"weights": [round(mix.weights[name] / total, 12) for name in names]}
