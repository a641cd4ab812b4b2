"""Characters of the training data that a pretrained tokenizer lacks: refusing or adding them."""

import json
import logging
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import ADDED_FILE, Pretrained
from seqmill.data.pretrained.library import quietly
from seqmill.data.pretrained.tokens import Speller, visible
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from seqmill.wording import counted

log = logging.getLogger(__name__)

MOST_SHOWN = 40
ALLOW = "`train.allow_lost_characters: true`"


def check_characters(items: Iterable[Pair | Tree], settings: Any, assets: Assets) -> None:
    if settings.train.allow_lost_characters:
        return
    pretrained = Pretrained.of(assets)
    if lacking := set.union(*_lacking(items, Speller(pretrained))):
        remedy = f"Set `model.add_characters: true` to learn them, or {ALLOW} to do without."
        if pretrained.has_added_characters:
            remedy = f"They could not be added. Change the text, or set {ALLOW}."
        if settings.train.init_from:
            remedy += " With `init_from` the tokenizer is fixed: start from an export to change it."
        raise UserError(
            f"the tokenizer of {pretrained.name} lacks {counted(len(lacking), 'character')} of the "
            f"training data, which the model could not read or write: {_shown(lacking)}. {remedy}"
        )


def _lacking(items: Iterable[Pair | Tree], speller: Speller) -> tuple[set[str], set[str]]:
    """The characters of inputs that cannot be read, and those of targets that cannot be written."""
    read: set[str] = set()
    written: set[str] = set()
    for item in items:
        if isinstance(item, Pair):
            read.update(visible(item.source))
            written.update(visible(item.target or ""))
        else:
            read.update(*map(visible, item.sentences()))
    return (
        {character for character in read if not speller.can_read(character)},
        {character for character in written if not speller.can_write(character)},
    )


def _shown(characters: set[str]) -> str:
    names = [c if c.isprintable() else f"U+{ord(c):04X}" for c in sorted(characters)]
    return " ".join(names[:MOST_SHOWN]) + " …" * (len(names) > MOST_SHOWN)


def add_characters(job: object, inputs: Mapping[str, Any], out: Path) -> None:
    """Write the tokenizer with a unit for each character that it lacks.

    They go into its vocabulary. `add_tokens` would make each one a word, as in `Mu ñ oz`.
    """
    pretrained = Pretrained(inputs["pretrained"])
    tokenizer, known = pretrained.tokenizer, pretrained.tokenizer.get_vocab()
    with quietly():
        tokenizer.save_pretrained(out)
    write_json(out / ADDED_FILE, {"format": 1, "first_id": max(known.values()) + 1})
    unread, unwritten = _lacking(
        inputs["parsed.train"], Speller(Pretrained(pretrained.folder, out))
    )
    if not (lacking := unread | unwritten):
        return
    if tokenizer.is_fast:
        if normalizer := tokenizer.backend_tokenizer.normalizer:
            unread = set(visible("".join(map(normalizer.normalize_str, unread))))
        _add_to_tokenizer_json(out / "tokenizer.json", sorted(unread | unwritten), known)
    elif pretrained.config.model_type == "marian":
        _add_to_marian(out, sorted(lacking), known)
    extended = Pretrained(pretrained.folder, out).tokenizer.get_vocab()
    if not known.items() < extended.items():
        raise UserError(
            f"`model.add_characters`: a {type(tokenizer).__name__} cannot be given the characters "
            f"that it lacks: {_shown(lacking)}. Remove the setting, and change the text or set "
            f"{ALLOW}."
        )
    log.info(f"the tokenizer gets {counted(len(lacking), 'character')}: {_shown(lacking)}")


def _add_to_tokenizer_json(path: Path, characters: list[str], known: dict[str, int]) -> None:
    description = read_json(path)
    model = description["model"]
    # WordPiece and some BPE models have other units inside a word and at its end.
    starts = dict.fromkeys(("", model.get("continuing_subword_prefix") or ""))
    ends = dict.fromkeys(("", model.get("end_of_word_suffix") or ""))
    units = [start + each + end for each in characters for start in starts for end in ends]
    ids = _with_units(known, units)
    if model["type"] == "Unigram":  # A list of (unit, log probability), in the order of their ids.
        rarest = min(score for _, score in model["vocab"])
        later = [unit for unit, index in ids.items() if index >= len(model["vocab"])]
        model["vocab"] += [[unit, rarest] for unit in later]
    else:
        model["vocab"] = ids
    path.write_text(json.dumps(description, ensure_ascii=False), encoding="utf-8")


def _add_to_marian(folder: Path, characters: list[str], known: dict[str, int]) -> None:
    """Marian cuts each side with a SentencePiece model, and numbers the pieces in vocab.json."""
    for path in folder.glob("*.spm"):
        model = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto()
        model.ParseFromString(path.read_bytes())
        rarest = min(each.score for each in model.pieces)
        for character in sorted(set(characters) - {each.piece for each in model.pieces}):
            model.pieces.add(piece=character, score=rarest)
        path.write_bytes(model.SerializeToString())
    write_json(folder / "vocab.json", _with_units(known, characters))


def _with_units(known: dict[str, int], units: list[str]) -> dict[str, int]:
    new = [unit for unit in units if unit not in known]
    ids = known | {unit: index for index, unit in enumerate(new, max(known.values()) + 1)}
    return dict(sorted(ids.items(), key=lambda entry: entry[1]))
