"""Text as a pretrained tokenizer's ids, and what is lost on the way."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from seqmill.data.pretrained.folder import Pretrained
from seqmill.tasks.alterations import Alteration, describe_alterations

log = logging.getLogger(__name__)

AS_SPELLED = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
"""How to decode with a tokenizer that keeps all spaces."""
SEGMENT = 2**24
"""An input's id is the token's id plus this times its type, which is 1 in the second text of a pair
for BERT. One field holds both, so that single texts are stored as plain token ids."""


class Reading(NamedTuple):
    ids: np.ndarray
    alterations: set[Alteration]


class Speller:
    """Spells inputs and targets. What people wrote stays text, even where it looks like `</s>`."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained, self.tokenizer = pretrained, pretrained.tokenizer
        special = map(re.escape, self.tokenizer.all_special_tokens)
        self._special = re.compile("|".join(special) or "(?!)")
        unknown = self.tokenizer.unk_token_id  # GPT-2 spells all text, and names its end token.
        self._unknown = None if unknown == self.tokenizer.eos_token_id else unknown
        self._literal = cache(_spelling_out_special_tokens)

    def read(self, *texts: str, prefix: str = "") -> Reading:
        """One text or a pair, with the tokenizer's special tokens, and no longer than the model can
        read. The prefix may hold special tokens."""
        tokenize = self._for_texts(self.tokenizer, *texts)
        if prefix:
            texts = (f"{prefix} {texts[0]}".strip(), *texts[1:])
        found, limit = tokenize(*texts), self._pretrained.most_tokens
        alterations = set()
        if limit and len(found.input_ids) > limit:
            found = tokenize(*texts, truncation=True, max_length=limit)
            alterations.add(Alteration.CUT_INPUT)
        if self._unknown in found.input_ids:
            alterations.add(Alteration.UNREADABLE_INPUT)
        types = np.array(found.get("token_type_ids", 0), np.int32)
        return Reading(np.array(found.input_ids, np.int32) + SEGMENT * types, alterations)

    def target(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if self._pretrained.has_added_characters:
            text = " ".join(unicodedata.normalize("NFC", text).split())
        # A tokenizer with language codes spells both sides alike, and may not know its languages.
        is_plain = not add_special_tokens and has_language_codes(self.tokenizer)
        return self._for_texts(self._target_tokenizer, text)(
            **{"text" if is_plain else "text_target": text}, add_special_tokens=add_special_tokens
        ).input_ids

    def _for_texts(self, tokenizer: Any, *texts: str) -> Callable[..., Any]:
        looks_special = any(map(self._special.search, texts))
        tokenizer = self._literal(tokenizer) if looks_special else tokenizer
        return partial(tokenizer, split_special_tokens=looks_special, verbose=False)

    @cached_property
    def _target_tokenizer(self) -> Any:
        """With added characters, targets skip the normaliser, which turns the Chinese comma into
        the ASCII one and takes Thai vowels apart. Decoding has none, so it needs no change."""
        if not (self._pretrained.has_added_characters and self.tokenizer.is_fast):
            return self.tokenizer
        tokenizer = self._pretrained.open_tokenizer()
        tokenizer.backend_tokenizer.normalizer = None
        if has_language_codes(tokenizer):
            tokenizer.tgt_lang = self.tokenizer.tgt_lang
        return tokenizer

    def can_read(self, text: str) -> bool:
        return Alteration.UNREADABLE_INPUT not in self.read(text).alterations

    def can_write(self, text: str) -> bool:
        written = self.tokenizer.decode(self.target(text, add_special_tokens=False), **AS_SPELLED)
        return visible(written) == visible(text)


def _spelling_out_special_tokens(tokenizer: Any) -> Any:
    """A unigram vocabulary, as T5's and XLM-R's, holds `</s>` as a piece, and finds it in text even
    with `split_special_tokens`. So its copy cuts such text after the first character."""
    from tokenizers import Regex, models, pre_tokenizers

    if not (tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.model, models.Unigram)):
        return tokenizer
    tokenizer = deepcopy(tokenizer)
    backend, special = tokenizer.backend_tokenizer, map(re.escape, tokenizer.all_special_tokens)
    cut = pre_tokenizers.Split(Regex(f"(?={'|'.join(special)})."), "merged_with_previous")
    backend.pre_tokenizer = pre_tokenizers.Sequence([*filter(None, [backend.pre_tokenizer]), cut])
    return tokenizer


def visible(text: str) -> str:
    """The characters of a text but for its spaces, with accents composed."""
    return "".join(unicodedata.normalize("NFC", text).split())


def has_language_codes(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "set_tgt_lang_special_tokens")


def warn_once(alterations: Iterable[Alteration], told: set[Alteration]) -> None:
    """For training and `predict`, which have no score for a count to stand beside."""
    for alteration in sorted(set(alterations) - told):
        log.warning(f"at least {describe_alterations({alteration: 1})}")
        told.add(alteration)
