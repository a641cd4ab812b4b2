"""What an experiment that trains nothing may set, and what it takes from elsewhere."""

from collections.abc import Iterable
from typing import Any

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.origins import heritable
from seqmill.engine.trained.folder import RESCORER, ModelFolder
from seqmill.errors import UserError
from seqmill.families import FAMILIES
from seqmill.families.conformer import ConformerFamily
from seqmill.families.family import Family

KINDS = ("models", "outputs", "cascade")


def kinds_of(written: dict[str, Any]) -> list[str]:
    """The keys by which the experiment trains nothing. It may have only one."""
    return [key for key in KINDS if written.get(key) is not None]


def trains_nothing(written: dict[str, Any]) -> bool:
    return bool(kinds_of(written))


def from_first_model(source: Any) -> dict[str, Any]:
    """The settings of a variant or a model folder, which the experiment's own then override."""
    if isinstance(source, ModelFolder):
        # Every value is written out, so that none of them takes a newer default.
        sections = source.sections.keys() | source.decoding.keys()
        written = source.settings().model_dump(mode="json", include=sections)
        if source.is_rescored:
            written["decode"]["rescore"] = str(source.path / RESCORER)
        return {"family": source.family.name, **written}
    return heritable(source.written)


def family_that_scores(corpus: Corpus, task: Any) -> str:
    """The first built-in family that can score the corpus, for an experiment without a model."""
    if task == "translation" and issubclass(corpus.item, Utterance):
        return ConformerFamily.name
    for name, family in FAMILIES.items():
        if issubclass(corpus.item, getattr(family, "item", ())):
            return name
    raise UserError(f"no built-in family scores the corpus `{corpus.name}`. Name a `family`.")


def without_training(
    written: dict[str, Any], family: Family, own_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """Drop the sections that only training uses. It is an error if one is in `own_keys`, the keys
    that the experiment sets itself and does not inherit."""
    sections, kind = {"score", *family.step_sections["score"]}, kinds_of(written)[0]
    if kind == "models":
        sections |= set(family.step_sections["decode"])
        sections -= {*family.step_sections["encode"], *family.step_sections["package"]}
    dropped = family.settings.model_fields.keys() - sections
    for key in own_keys:
        if key in dropped:
            allowed = " and ".join(f"`{section}`" for section in sorted(sections))
            raise UserError(
                f"`{key}` has no effect with `{kind}`, as nothing is trained. Of the family's "
                f"sections, it takes only {allowed}."
            )
    return {key: value for key, value in written.items() if key not in dropped}
