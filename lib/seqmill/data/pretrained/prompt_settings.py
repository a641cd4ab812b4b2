"""The `prompt` section of each task. Planning reads it."""

from string import Formatter
from typing import Any, ClassVar

from pydantic import NonNegativeInt, ValidationInfo, field_validator

from seqmill.data.classes import Label
from seqmill.errors import did_you_mean
from seqmill.settings import Positive, Settings

BRACES = "For a brace that is text, write `{{` or `}}`."


def fields_in(template: str) -> list[str]:
    """What stands in each pair of braces."""
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise ValueError(f"it has a brace without its partner. {BRACES}") from None
    return [
        name + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
        for _, name, spec, conversion in parts
        if name is not None
    ]


class PromptSettings(Settings):
    item_fields: ClassVar[tuple[str, ...]]
    """Every item has the first of these."""

    system: str | None = None
    """The system message. By default, whatever the model's chat template writes without one."""
    user: str
    examples: NonNegativeInt = 0
    """How many solved items stand before each item. They are drawn from `train` by `train.seed`,
    and are the same for all items."""
    max_length: Positive | None = None
    """The most tokens in a prompt. By default, three quarters of what the model can read. A longer
    prompt loses examples first, and then a part of the item. Both are counted."""

    @field_validator("system", "user", mode="before")
    @classmethod
    def _is_quoted(cls, text: Any) -> Any:
        if isinstance(text, dict):
            raise ValueError("YAML reads bare braces as a section. Put quotes around the text")
        return text

    @field_validator("system", "user")
    @classmethod
    def _names_the_fields(cls, text: str | None, info: ValidationInfo) -> str | None:
        named = fields_in(text or "")
        if info.field_name == "system" and named:
            raise ValueError(
                f"it is the same for all items, so `{{{named[0]}}}` belongs in `user`. {BRACES}"
            )
        for name in named:
            if name not in cls.item_fields:
                known = did_you_mean(name, cls.item_fields)
                raise ValueError(f"these items have no field `{{{name}}}`. {known} {BRACES}")
        if info.field_name == "user" and cls.item_fields[0] not in named:
            raise ValueError(f"it lacks `{{{cls.item_fields[0]}}}`, so the model would see no item")
        return text


class TranslationPrompt(PromptSettings):
    item_fields = ("source",)

    user: str = "{source}"
    """The user's message, in which `{source}` is the sentence to translate."""


class ClassPrompt(PromptSettings):
    item_fields = ("text", "second_text")

    user: str = "{text}"
    """The user's message, in which `{text}` is the sentence. A pair also has `{second_text}`."""
    class_names: dict[Label, str] = {}
    """What the model answers for each label, as in `{0: bad, 1: good}`. By default, the label."""


class DialoguePrompt(PromptSettings):
    item_fields = ("turn",)

    user: str = "{turn}"
    """Each of the user's messages, in which `{turn}` is what was said."""


class ExamplesJob(Settings):
    count: int
    seed: int
