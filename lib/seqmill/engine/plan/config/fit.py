"""Checks a variant's settings, and that its corpus, family and initial model are compatible."""

from typing import Any

from seqmill.data.corpora.speech.utterance import TranslatedUtterance
from seqmill.engine.plan.config.keys import (
    ExperimentKeys,
    MetricKeys,
    MixKeys,
    RescoreKeys,
    errors_at,
)
from seqmill.engine.plan.config.members import check_members
from seqmill.engine.plan.config.mixtures import check_tags, corpus_called, mixing_of
from seqmill.engine.plan.config.origins import check_continuation, check_same_network
from seqmill.engine.plan.config.scopes import Scope
from seqmill.engine.plan.config.tasks import for_task
from seqmill.engine.plan.config.variant import NO_MIX, NO_RESCORING, Member, Variant
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import FALLING_NAME, Family, FamilySettings
from seqmill.families.features import refuse_meaningless
from seqmill.models.layers.dropout_schedule import rule_of_each_site
from seqmill.models.settings.own import own_references
from seqmill.own_code import check_module_exists, is_seqmills, metric_name
from seqmill.settings import Settings, checked, configured


def check_variant(
    name: str,
    written: dict[str, Any],
    swept: dict[str, Any],
    scope: Scope,
    origin: Variant | ModelFolder | None = None,
    members: tuple[Member, ...] = (),
    stages: tuple[Variant, ...] = (),
) -> Variant:
    place = f"experiments.{name}"
    sections = {k: v for k, v in written.items() if k not in ExperimentKeys.model_fields}
    own = {k: v for k, v in written.items() if k not in sections and v is not None}
    with errors_at(f"{place}.family"):
        family = find_family(str(own["family"])) if "family" in own else None
    with errors_at(f"{place}.corpus"):
        is_needed = "corpus" in own or (family and family.subfamilies)
        corpus = corpus_called(own.get("corpus"), scope.corpora) if is_needed else None
    if family and corpus:
        with errors_at(place):
            unset = [each.chosen_by for each in family.subfamilies]  # As by `prompt: null`.
            sections = {k: v for k, v in sections.items() if v is not None or k not in unset}
            family, corpus = for_task(family, corpus, written)
    mix = _take_mix(sections, family, place) if family else NO_MIX
    metrics = _take_metrics(sections, family, place) if family else ()
    rescoring = _take_rescoring(sections, family, place) if family else NO_RESCORING
    if family:
        refuse_meaningless(family, sections, place)
    for key in sections:
        known = [*ExperimentKeys.model_fields, *(family.settings.model_fields if family else ())]
        if key not in known and (family or did_you_mean(str(key), known).endswith("`family`?")):
            raise UserError(f"{place}.{key}: unknown key. {did_you_mean(str(key), known)}")
    keys = checked(ExperimentKeys, own, place)
    assert family and corpus
    for key, value in sections.items():
        if value is None and keys.extends and family.settings.model_fields[key].default is not None:
            raise UserError(
                f"{place}.{key}: an empty section would discard what `{keys.extends}` sets there. "
                "Remove the line to inherit it."
            )
    settings = configured(family.settings, sections, place)
    others = (origin, members, metrics, stages, rescoring, mix)
    variant = Variant(name, swept, keys, family, settings, corpus, scope, written, *others)
    with errors_at(place):
        _check_fit(variant)
    return variant


def _take_metrics(sections: dict[str, Any], family: Family, place: str) -> tuple[str, ...]:
    """Remove `score.metrics` from the sections and return it, so that it works with any family."""
    score, field = sections.get("score"), family.settings.model_fields.get("score")
    if not isinstance(score, dict) or "metrics" not in score:
        return ()
    if field and "metrics" in getattr(field.annotation, "model_fields", ()):
        return ()  # A family of the user's own gives the key a meaning itself.
    sections["score"] = {key: value for key, value in score.items() if key != "metrics"}
    if not field and not sections["score"]:
        del sections["score"]
    listed = score["metrics"] or []
    listed = [listed] if isinstance(listed, str) else listed
    metrics = checked(MetricKeys, {"metrics": listed}, f"{place}.score").metrics
    taken = ["overlap", *family.statistics, *(family.score_names or ())]
    for name in map(metric_name, metrics):
        if name in taken:
            raise UserError(f"{place}.score.metrics: there is already a score called `{name}`")
        taken.append(name)
    return metrics


def _take_mix(sections: dict[str, Any], family: Family, place: str) -> MixKeys:
    """As `_take_metrics`, for `train.mix`."""
    train, own = sections.get("train"), family.settings.model_fields["train"].annotation
    if (
        not isinstance(train, dict)
        or "mix" not in train
        or "mix" in getattr(own, "model_fields", ())
    ):
        return NO_MIX
    sections["train"] = {key: value for key, value in train.items() if key != "mix"}
    return checked(MixKeys, train["mix"] or {}, f"{place}.train.mix")


def _take_rescoring(sections: dict[str, Any], family: Family, place: str) -> RescoreKeys:
    """As `_take_metrics`, for `decode.rescore` and its weights."""
    decode, field = sections.get("decode"), family.settings.model_fields.get("decode")
    taken = RescoreKeys.model_fields.keys() - getattr(
        field and field.annotation, "model_fields", ()
    )
    if not isinstance(decode, dict) or not (keys := decode.keys() & taken):
        return NO_RESCORING
    sections["decode"] = {key: value for key, value in decode.items() if key not in keys}
    given = {key: decode[key] for key in keys if decode[key] is not None}
    rescoring = checked(RescoreKeys, given, f"{place}.decode")
    if rescoring.rescore and not (family.task.quick_scorer and family.scorer == family.task.scorer):
        raise UserError(f"{place}.decode.rescore: it is for recognition and translation")
    if rescoring.rescore and decode.get("nbest") in (None, 1):
        raise UserError(
            f"{place}.decode.rescore: it chooses among several hypotheses. Set `decode.nbest` too, "
            "for example to 10."
        )
    return rescoring


def _check_fit(variant: Variant) -> None:
    family, corpus = variant.family, variant.corpus
    if not issubclass(corpus.item, family.item):
        raise UserError(
            f"the family `{family.name}` learns from {family.item.__name__} items, but the "
            f"corpus `{corpus.name}` holds {corpus.item.__name__} items"
        )
    if variant.stages and corpus.item is not TranslatedUtterance:
        raise UserError("a cascade translates speech, so it has no other `task` or kind of corpus")
    family.check(variant.settings)
    if variant.has_model:
        check_tags(corpus, family)
    if not is_seqmills(type(family).__module__):
        _check_every_setting_is_hashed(family, variant.settings)
    for key, reference in own_references(variant.settings).items():
        check_module_exists(reference, key)
    for reference in variant.metrics:
        check_module_exists(reference, "score.metrics")
    if variant.keys.combine == "weights" and not variant.members:
        raise UserError("`combine` has no effect without `models`")
    if variant.members:
        check_members(variant.members, family, variant.keys.combine == "weights")
    if variant.members or variant.stages:
        if not corpus.splits_to_decode:
            raise UserError(f"the corpus `{corpus.name}` has no split to decode, only `train`")
    elif variant.keys.outputs:
        _check_outputs(variant)
    else:
        _check_training(variant)


def _check_outputs(variant: Variant) -> None:
    if not variant.family.task.scores_lines:
        raise UserError(
            f"`outputs` cannot be used with the family `{variant.family.name}`, whose scores need "
            "more than lines of output"
        )
    for split in variant.keys.outputs or ():
        variant.corpus.check_has(split)
        corpus = variant.corpus
        if split not in corpus.splits_to_decode or not corpus.splits[split].has_references:
            raise UserError(
                f"`outputs`: only a dev or test split with references is scored, not `{split}`"
            )


def _check_selection(variant: Variant) -> None:
    family, train = variant.family, variant.settings.train
    known = [*family.statistics, *(family.score_names or ()), *map(metric_name, variant.metrics)]
    if train.select_by not in known and family.score_names is not None:
        raise UserError(
            f"`train.select_by`: there is no statistic or score `{train.select_by}`. "
            + did_you_mean(train.select_by, known)
        )
    name = train.select_by
    is_declared = name in (*family.lower_is_better, *family.higher_is_better)
    # Undeclared, a statistic is taken to fall and a metric to rise. The name must say the same.
    is_in_doubt = family.is_lower_better(name) != bool(FALLING_NAME.search(name))
    if is_in_doubt and not is_declared and not variant.selection_metric:
        raise UserError(
            f"`train.select_by`: it is not clear whether a lower or a higher `{name}` is better. "
            "List it in the family's `lower_is_better` or `higher_is_better`."
        )
    if variant.decodes_dev:
        try:
            family.check(family.with_selection_decode(variant.settings))
        except UserError as error:
            raise UserError(f"`train.select_decode`: {error}") from None
    elif (
        train.select_decode
        or train.select_items != type(train).model_fields["select_items"].default
    ):
        raise UserError(
            f"`train.select_items` and `train.select_decode` have no effect with `select_by: "
            f"{train.select_by}`, which the model reports on all of dev"
        )


def _check_training(variant: Variant) -> None:
    family, origin, train = variant.family, variant.origin, variant.settings.train
    family.check_training(variant.settings)
    if train.epochs:
        variant.corpus.check_can_train()
        mixing_of(variant.mix, variant.corpus)
        _check_selection(variant)
    elif train.continue_from:
        raise UserError("`train.continue_from` needs `epochs` above 0")
    if train.shrinkage.saturation is not None and "saturation" not in family.statistics:
        raise UserError("`train.shrinkage.saturation`: the model reports no `saturation`")
    # The user's own layers may add dropout sites, which are known only once the model is built.
    if (
        sites := family.dropout_sites(variant.settings)
    ) is not None and not variant.own_layer_modules:
        rule_of_each_site(train.dropout_schedule, sites)
    if origin and origin.family.name != family.name:
        raise UserError(f"a `{family.name}` model cannot start from a `{origin.family.name}` model")
    if origin:
        check_same_network(family, origin, variant.settings)
    if train.continue_from and origin and not isinstance(origin, ModelFolder):
        if not origin.settings.train.epochs:
            raise UserError(f"`{origin.name}` has `epochs: 0`, so there is no training to continue")
        check_continuation(origin.settings.train, train, variant.decodes_dev)


def _check_every_setting_is_hashed(family: Family, settings: FamilySettings) -> None:
    """Refuse a setting of a user's family that no step receives. Jobs see a section that is not in
    the family's `sections` at its defaults, so the setting would silently be ignored."""
    hashed = {section for sections in family.step_sections.values() for section in sections}
    for name, field in type(settings).model_fields.items():
        value, default = getattr(settings, name), field.get_default(call_default_factory=True)
        if name in hashed or value == default or field.is_required():
            continue
        reverted = {name: default}
        if isinstance(value, Settings) and type(default) is type(value):
            reverted = {
                f"{name}.{key}": value.model_copy(update={key: usual})
                for key, usual in default
                if getattr(value, key) != usual
                and key not in value.unhashed
                and f"{name}.{key}" not in hashed
            }
        for key, section in reverted.items():
            without = settings.model_copy(update={name: section})
            if family.preparations(without) == family.preparations(settings):
                raise UserError(
                    f"`{key}` would have no effect, because no step of `{family.name}` is given "
                    f"the section `{name}`. Name the steps that read it with `extend.Affects`, "
                    "or add it to the family's `sections`."
                )
