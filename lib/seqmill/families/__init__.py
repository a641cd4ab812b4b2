"""The model families. Each is one module, and one line in this registry."""

from seqmill.errors import UserError, did_you_mean
from seqmill.families.char_rnn import CharRnnFamily
from seqmill.families.conformer import ConformerFamily
from seqmill.families.deepspeech2 import DeepSpeech2Family
from seqmill.families.family import METHOD_OF_PART, Family
from seqmill.families.huggingface import HuggingFaceFamily
from seqmill.families.tdnn_lstm import TdnnLstmFamily
from seqmill.families.transformer import TransformerFamily
from seqmill.families.tree_lstm import TreeLstmFamily
from seqmill.own_code import import_own

FAMILIES: dict[str, type[Family]] = {
    "transformer": TransformerFamily,
    "deepspeech2": DeepSpeech2Family,
    "conformer": ConformerFamily,
    "tdnn-lstm": TdnnLstmFamily,
    "tree-lstm": TreeLstmFamily,
    "char-rnn": CharRnnFamily,
    "huggingface": HuggingFaceFamily,
}
RUNNABLE_FAMILIES = {
    one.name: one
    for each in FAMILIES.values()
    for one in (each, *each.subfamilies)
    if hasattr(one, "item")
}
"""The families by the names that jobs and model folders record. A family with several tasks, such
as `huggingface`, has one entry for each task."""


def find_family(name: str) -> Family:
    """The built-in family of this name, or the user's own if the name is `module:Class`."""
    if built_in := FAMILIES.get(name) or RUNNABLE_FAMILIES.get(name):
        return built_in()
    if ":" not in name:
        raise UserError(
            f"there is no family `{name}`. {did_you_mean(name, FAMILIES)} "
            "Name one of your own as `module:Class`."
        )
    cls = import_own(name)
    if not (isinstance(cls, type) and issubclass(cls, Family)):
        raise UserError(f"`{name}` is not a subclass of `seqmill.extend.Family`")
    parts = [
        part
        for part, method in METHOD_OF_PART.items()
        if getattr(cls, method) is getattr(Family, method) and not (part == "encoder" and cls.views)
    ]
    if missing := [
        key for key in ("item", "settings", *parts, *cls.required) if not hasattr(cls, key)
    ]:
        raise UserError(f"`{name}` must set {', '.join(missing)}")
    family = cls()
    family.name = name
    return family
