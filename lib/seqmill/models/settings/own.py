"""How a config names layers and loss terms of the user's own."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from seqmill.own_code import Reference
from seqmill.settings import FILES_AS_WRITTEN, FILES_WITHIN, Settings

PartName = Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")]
Params = Annotated[dict[str, Any], FILES_WITHIN, FILES_AS_WRITTEN]


class Replacement(Settings):
    layer: str
    """The layers to replace, by their name in the model. `*` stands for any characters."""
    by: Reference
    """Your torch module, as `module:Class`. It is built as `Class(old_layer, **params)`."""
    params: Params = {}
    """Keyword arguments for your code. One that describes a file becomes that file's path."""


class LossTerm(Settings):
    by: Reference
    """Your function, as `module:name`. It is called as `name(model, batch, outputs, **params)`.
    A term with weights of its own is a torch module, which is built as `Class(**params)`."""
    layer: str | None = None
    """The layers whose outputs your function gets in `outputs`. `*` matches any characters."""
    weight: float = 1.0
    """The factor on the term."""
    params: Params = {}
    """Keyword arguments for your code. One that describes a file becomes that file's path."""


def without_nulls(parts: Any) -> Any:
    """`null` removes a part that an experiment has inherited."""
    if not isinstance(parts, dict):
        return {} if parts is None else parts
    return {name: part for name, part in parts.items() if part is not None}


class ExtensibleModelSettings(Settings):
    """The base of each built-in family's `model` section."""

    replace: Annotated[dict[PartName, Replacement], BeforeValidator(without_nulls)] = {}
    """Layers of your own, each under a name of your choice."""
    losses: Annotated[dict[PartName, LossTerm], BeforeValidator(without_nulls)] = {}
    """Terms of your own that are added to the training loss. Each is a curve, `<name>_loss`."""

    def dropout_sites(self) -> list[str] | None:
        """The names of the network's dropout sites, if they are known before it is built."""
        return None


def own_parts_of(settings: Settings) -> ExtensibleModelSettings:
    """The `model` section of these settings, or an empty one if it takes no parts of one's own."""
    section = getattr(settings, "model", None)
    return section if isinstance(section, ExtensibleModelSettings) else ExtensibleModelSettings()


def own_references(settings: Settings) -> dict[str, str]:
    """The `module:name` of each own layer and loss term, by its key in the config."""
    own = own_parts_of(settings)
    return {
        **{f"model.replace.{name}.by": part.by for name, part in own.replace.items()},
        **{f"model.losses.{name}.by": part.by for name, part in own.losses.items()},
    }


def own_modules(settings: Settings) -> list[str]:
    return [reference.partition(":")[0] for reference in own_references(settings).values()]
