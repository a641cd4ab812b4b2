"""The models that an experiment lists in `models`, and whether they fit together."""

from typing import Any

from seqmill.engine.plan.config.variant import Member, Variant
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError
from seqmill.families.family import Family, network_settings


def members_within(source: Variant | ModelFolder, epoch: int | None) -> list[Member]:
    """Expand one entry of `models`. An ensemble expands to its members."""
    if isinstance(source, ModelFolder):
        if epoch is not None:
            raise UserError(f"the model folder {source.path} holds no epochs")
        return list(map(Member, source.members or [source]))
    source.check_has_model()
    if epoch is not None and not source.trains:
        raise UserError(f"`{source.name}` trains nothing, so it has no epochs")
    last = source.settings.train.epochs
    if epoch is not None and not 1 <= epoch <= last:
        raise UserError(f"`{source.name}` has the epochs 1 to {last}, and no epoch {epoch}")
    return list(source.members) if source.is_ensemble else [Member(source, epoch)]


def check_members(members: tuple[Member, ...], family: Family, averages_weights: bool) -> None:
    """Check that the models can be combined. `jobs/packaging.py` compares their vocabularies."""
    first, *others = members
    for member in members:
        if member.source.family.name != family.name:
            raise UserError(
                f"`models`: `{member.name}` is of the family `{member.source.family.name}`, and "
                f"cannot be used as a `{family.name}`"
            )
    if averages_weights and not others:
        raise UserError("`combine: weights` needs two or more `models`")
    if averages_weights:
        family.check_averaging(first.settings)
    if others and not averages_weights and family.ensemble_needs(first.settings) is None:
        raise UserError(
            f"`models`: the family `{family.name}` has no ensembles. Models of one training can "
            "be averaged, with `combine: weights`."
        )
    wanted = _what_must_agree(first, family, averages_weights)
    for member in others:
        found = _what_must_agree(member, family, averages_weights)
        for key in {**wanted, **found}:
            if wanted.get(key) != found.get(key):
                purpose = "average their weights" if averages_weights else "form an ensemble"
                raise UserError(
                    f"`models`: `{first.name}` and `{member.name}` cannot {purpose}, because they "
                    f"differ in {key}: {wanted.get(key)} and {found.get(key)}"
                )


def _what_must_agree(member: Member, family: Family, averages_weights: bool) -> dict[str, Any]:
    settings = member.settings
    # The members of an ensemble read the same encoded examples.
    sections = family.step_sections["package" if averages_weights else "encode"]
    shared = {f"`{key}`": value for key, value in network_settings(settings, sections).items()}
    return shared if averages_weights else shared | (family.ensemble_needs(settings) or {})
