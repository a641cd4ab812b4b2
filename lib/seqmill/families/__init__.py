"""The model families. Each is one folder, and one line in this registry."""

from pkgutil import resolve_name

from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Family

FAMILIES = {
    "transformer": "seqmill.families.transformer.family:TransformerFamily",
    "deepspeech2": "seqmill.families.deepspeech2.family:DeepSpeech2Family",
    "char-rnn": "seqmill.families.char_rnn.family:CharRnnFamily",
}


def find_family(name: str) -> Family:
    if name not in FAMILIES:
        raise UserError(f"there is no family `{name}`. {did_you_mean(name, FAMILIES)}")
    return resolve_name(FAMILIES[name])()
