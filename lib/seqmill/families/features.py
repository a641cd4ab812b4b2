"""Which family has which feature. Planning, the manual's table and a test all read this."""

from typing import Any

from seqmill.errors import UserError
from seqmill.families.family import Family

FEATURES = {
    "models": "[Ensembles](ensembles.md)",
    "model.replace": "[Replaced layers](own-ideas.md#replacing-a-layer)",
    "model.losses": "[Own loss terms](own-ideas.md#adding-a-loss-term)",
    "language_model": "A language model in search",
    "augment": "Audio augmentation",
    "decode.nbest": "N-best lists",
    "long recordings": "Long recordings",
}
"""The title of each feature, by the setting that asks for it. A built-in family has them all,
except those that its task calls `meaningless`."""


def refuse_meaningless(family: Family, sections: dict[str, Any], place: str) -> None:
    """Say why a feature is missing, where the check of the settings would only know no such key."""
    for key, reason in family.task.meaningless.items():
        section, _, inner = key.partition(".")
        written, field = sections.get(section), family.settings.model_fields.get(section)
        is_asked = isinstance(written, dict) and inner in written if inner else section in sections
        is_known = field and (not inner or inner in getattr(field.annotation, "model_fields", ()))
        if is_asked and not is_known:  # A family of the user's own may give the key a meaning.
            raise UserError(f"{place}.{key}: it has no meaning in {family.task.name}, as {reason}")
