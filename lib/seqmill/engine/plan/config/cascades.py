"""The two experiments that a `cascade` names, and which of their seeds go together."""

from seqmill.engine.plan.config.variant import Variant
from seqmill.errors import UserError, did_you_mean
from seqmill.tasks.recognition import Recognition
from seqmill.tasks.registry import task_of
from seqmill.tasks.translation import Translation


def seeds_of_stage(name: str, variants: list[Variant]) -> list[Variant]:
    """The variants of an experiment that the name stands for: one, or all seeds of one."""
    if not (named := [each for each in variants if name in (each.name, each.name_without_seed)]):
        known = {each.name_without_seed for each in variants}
        raise UserError(f"`{name}` names no single system. {did_you_mean(name, known)}")
    return named


def paired_seeds(
    recognizers: list[Variant], translators: list[Variant]
) -> list[tuple[Variant, Variant]]:
    """The first seed with the first, and so on. No seed is used twice, as the pairs would then not
    show the spread between trainings. But a stage with one model serves all seeds of the other."""
    for stage, task, role in (
        (recognizers[0], Recognition, "first experiment must recognise speech"),
        (translators[0], Translation, "second experiment must translate text"),
    ):
        if not issubclass(stage.family.item, task.item) or _task_name(stage) != task.name:
            raise UserError(f"its {role}, and `{stage.name}` does not")
    translators[0].check_has_model()
    if len(recognizers) == 1 or len(translators) == 1:
        return [(first, second) for first in recognizers for second in translators]
    return list(zip(recognizers, translators, strict=False))


def _task_name(variant: Variant) -> str:
    return task_of(variant.family.task, variant.family.item).name
