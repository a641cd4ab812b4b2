"""A transformers network as a model for the trainer. Each task adds its batches and its loss."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.errors import UserError
from seqmill.families.huggingface.dropout import find_sites
from seqmill.families.huggingface.library import quietly, without_looking_at_masks
from seqmill.families.huggingface.lora import add_adapters
from seqmill.families.huggingface.pretrained import Pretrained
from seqmill.families.huggingface.settings import GenerationSettings, HuggingFaceSettings
from seqmill.networks.devices import device_of, is_gpu
from seqmill.networks.dropout import Site
from seqmill.networks.model import Model

log = logging.getLogger(__name__)

NO_LABEL = -100
"""Where transformers and torch compute no loss."""
AS_SPELLED = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
"""How to decode with a tokenizer that keeps all spaces."""


class PretrainedModel(Model):
    size_settings = "the number of trained parameters, with `model.lora` or `train.freeze`"
    not_hidden = ("*embed*", "lm_head.*", "proj_out.*", "classifier.*", "score.*")
    origin_remedy = (
        "A training keeps the sizes and the `model.lora` of the model that it starts from. To add "
        "or remove adapters, `seqmill export` that model and name the export in `pretrained`."
    )

    network: Any
    preprocessors: list[Any]
    """The tokenizer and any feature extractor, which an export needs beside the network."""
    lora: Any
    """peft's handle on the adapters, or None."""

    def __init__(
        self, pretrained: Pretrained, network: Any, new: set[str], settings: HuggingFaceSettings
    ) -> None:
        """`new` names the parameters that the pretrained weights did not fill."""
        super().__init__()
        self._name, self._new = pretrained.name, sorted(new)
        self._has_schedule = bool(settings.train.dropout_schedule)
        loaded = {id(each) for name, each in network.named_parameters() if name not in new}
        lora = settings.model.lora and add_adapters(network, settings.model.lora, new)
        # The network's layers become this model's own. So patterns, messages and weights files
        # have the names that transformers' users know, with nothing before them.
        vars(self).update(network=network, lora=lora)
        for registry in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[registry] = getattr(network, registry)
        named = self.named_parameters(remove_duplicate=False)
        self.from_assets = frozenset(name for name, each in named if id(each) in loaded)

        # wav2vec2 needs its mask's vector in training only, and is often saved without it.
        lacking = [name for name in self._new if not name.endswith("masked_spec_embed")]
        if lacking and settings.is_used_as_it_is:
            raise UserError(
                f"{self._name} has no weights for `{lacking[0]}`, so as it is its outputs would be "
                "random. Fine-tune it with `train.epochs` above 0, or name a fine-tuned model."
            )
        if settings.train.gradient_checkpointing:
            if not network.supports_gradient_checkpointing:
                raise UserError(f"`train.gradient_checkpointing`: {self._name} does not offer it")
            with quietly():
                network.activation_checkpointing_enable({"use_reentrant": False})

    def train(self, mode: bool = True) -> Self:
        self.network.training = mode
        return super().train(mode)

    def foreign_dropout_sites(self) -> dict[str, Site]:
        return find_sites(self.network)[0]

    def describe(self) -> list[str]:
        lines = [f"{type(self.network).__name__} from {self._name}"]
        if self._new:
            lines.append(f"new weights: {_in_brief(self._new)}")
        if self._has_schedule:
            sites, unreached = find_sites(self.network)
            lines.append(f"dropout sites: {_in_brief(sites)}")
            if unreached:
                lines.append(f"no dropout schedule can reach: {_in_brief(unreached)}")
        return lines

    def call(self, part: Any = None, /, **inputs: Any) -> Any:
        """The forward pass of the network, or of a part of it."""
        if self.training:
            # SpecAugment in these models draws from numpy. The trainer seeds torch for each update.
            np.random.seed(int(torch.randint(2**32, ())))
        with quietly():
            return (part or self.network)(**inputs)

    def generate(self, decode: GenerationSettings, room: int | None, **inputs: Any) -> Any:
        """The network's own search, for at most `room` tokens."""
        chosen = {"num_beams": decode.beam, "length_penalty": decode.length_penalty}
        with quietly(), without_looking_at_masks() if is_gpu(device_of(self)) else nullcontext():
            return self.network.generate(
                **inputs,
                **{key: value for key, value in chosen.items() if value is not None},
                max_new_tokens=min(decode.max_length, room or decode.max_length),
                do_sample=False,
                num_return_sequences=1,
            )


def padded(rows: Sequence[np.ndarray], filler: int, side: str = "right") -> Tensor:
    """[rows, longest]"""
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return nn.utils.rnn.pad_sequence(tensors, True, filler, side)


def text_inputs(rows: Sequence[np.ndarray], filler: int, side: str = "right") -> dict[str, Tensor]:
    mask = padded([np.ones(len(row), int) for row in rows], 0, side)
    return {"input_ids": padded(rows, filler, side), "attention_mask": mask}


def token_ids(pretrained: Pretrained, text: str) -> np.ndarray:
    """With the tokenizer's special tokens, and no longer than the model can read."""
    tokenizer, limit = pretrained.tokenizer, pretrained.most_tokens
    ids = tokenizer(text, verbose=False).input_ids
    if limit and len(ids) > limit:
        log.warning(f"{text[:40]!r}… has {len(ids):,} tokens. The model reads its first {limit}.")
        ids = tokenizer(text, truncation=True, max_length=limit).input_ids
    return np.array(ids, np.int32)


def _in_brief(names: Iterable[str]) -> str:
    """The names, with `*` for the number of a layer."""
    return ", ".join(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name) for name in names))
