"""A transformers network as a model for the trainer. Each task adds its batches and its loss."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import caches_in, changed, quietly, without_looking_at_masks
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, is_gpu
from seqmill.models.layers.dropout import Site
from seqmill.models.model import Model
from seqmill.models.own_parts import own_parts_in
from seqmill.models.pretrained.dropout import find_sites
from seqmill.models.pretrained.generation import (
    check_tokens,
    describe_generation,
    with_settings,
    without_bans,
)
from seqmill.models.pretrained.lora import add_adapters, read_but_never_called

log = logging.getLogger(__name__)

NO_LABEL = -100
"""Where transformers and torch compute no loss."""


class PretrainedModel(Model):
    size_settings = "the number of trained parameters, with `model.lora` or `train.freeze`"
    not_hidden = ("*embed*", "lm_head.*", "proj_out.*", "classifier.*", "score.*")

    network: Any
    tokenizer: Any
    preprocessors: list[Any]
    """The tokenizer and any feature extractor, which an export needs beside the network."""
    lora: Any
    """peft's handle on the adapters, or None."""
    room: int | None = None
    """The most tokens that it can write."""

    def __init__(self, pretrained: Pretrained, network: Any, new: set[str], settings: Any) -> None:
        """`new` names the parameters that the pretrained weights did not fill."""
        super().__init__()
        self._name, self._new = pretrained.name, sorted(new)
        self._has_schedule = bool(settings.train.dropout_schedule)
        # A layer of the user's own may mix padding into a text, so search then does without.
        self.has_own_layers = bool(settings.model.replace)
        for layer in network.modules() if settings.model.replace or settings.model.losses else ():
            if any(isinstance(child, nn.Linear) for child in layer.children()):
                layer.inlined = read_but_never_called(layer.__class__)
        loaded = {id(each) for name, each in network.named_parameters() if name not in new}
        lora = settings.model.lora and add_adapters(network, settings.model.lora, new)
        # The network's layers become this model's own. So patterns, messages and weights files
        # have the names that transformers' users know, with nothing before them.
        vars(self).update(network=network, lora=lora)
        for registry in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[registry] = getattr(network, registry)
        named = self.named_parameters(remove_duplicate=False)
        self.from_assets = frozenset(name for name, each in named if id(each) in loaded)
        self._pretrained_names, self._has_had_gradients = self.from_assets, False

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
            self._has_had_gradients = True
            if mark := own_parts_in(self).training_mark:
                self.get_buffer(mark).fill_(1)
            # SpecAugment in these models draws from numpy. The trainer seeds torch for each update.
            np.random.seed(int(torch.randint(2**32, ())))
        with quietly():
            return (part or self.network)(**inputs)

    @property
    def is_fine_tuned(self) -> bool:
        """Whether the weights have been trained here. They tell, as a model folder does not hold
        the `train` section."""
        own = own_parts_in(self)
        was_loaded_over = not all(map(own.holds, self._pretrained_names - self.from_assets))
        is_marked = own.training_mark and self.get_buffer(own.training_mark)
        if self._has_had_gradients or self._new or was_loaded_over or is_marked:
            return True
        return any(each.any() for name, each in self.named_parameters() if ".lora_B." in name)

    @property
    def vocabulary_size(self) -> int:
        return self.network.config.get_text_config().vocab_size

    def match_units(self, first: Self) -> bool:
        """Predict the units of an ensemble's first member, and return whether that is possible."""
        return True

    def generation(self, decode: Any) -> Any:
        """The generation config for this `decode` section."""
        check_tokens(decode.generation, self.vocabulary_size)
        own = self.network.generation_config
        if self.is_fine_tuned:
            own = without_bans(own, self.tokenizer)
        config = with_settings(own, decode, self.room)
        log.info(f"generation: {describe_generation(config)}")
        return config

    def generate(self, config: Any, **inputs: Any) -> Any:
        """The network's own search."""
        masks = without_looking_at_masks(is_gpu(device_of(self)))
        # Given as an argument, the config would get the model's own values where it has None.
        with quietly(), masks, changed(self.network, generation_config=config):
            return self.network.generate(**inputs)

    def decoded_both_ways(self, **source: Tensor) -> tuple[Tensor, Tensor]:
        """`whole_and_stepwise` for the first of two made-up outputs, given the encoder's inputs."""
        key = "decoder_input_ids" if source else "input_ids"
        tokens = torch.arange(3, 11).view(2, 4)
        whole = self.call(**source, **{key: tokens}, use_cache=False).logits[0]
        inputs, steps = {name: each[:1] for name, each in source.items()}, []
        for token in tokens[:1].split(1, dim=1):
            output = self.call(**inputs, **{key: token}, use_cache=True)
            inputs |= caches_in(output)
            steps.append(output.logits[0])
        return whole.log_softmax(1), torch.cat(steps).log_softmax(1)

    def prepare_export(self, settings: Any) -> list[str]:
        """Put what decides the outputs into the network and its preprocessors, to be saved with
        them. Returns what they cannot hold."""
        return []

    def save_with_tokenizer(self, **options: Any) -> None:
        """Set attributes of the tokenizer that an export must keep."""
        for key, value in options.items():
            setattr(self.tokenizer, key, value)
        self.tokenizer.init_kwargs.update(options)


def padded(rows: Sequence[np.ndarray], filler: int, side: str = "right") -> Tensor:
    """[rows, longest]"""
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return nn.utils.rnn.pad_sequence(tensors, True, filler, side)


def text_inputs(rows: Sequence[np.ndarray], filler: int, side: str = "right") -> dict[str, Tensor]:
    mask = padded([np.ones(len(row), int) for row in rows], 0, side)
    return {"input_ids": padded(rows, filler, side), "attention_mask": mask}


def groups_of(rows: Sequence[np.ndarray], may_pad: bool) -> list[list[int]]:
    """The indices of the rows that share a call of the network: all, or those of each length."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[0 if may_pad else len(row)].append(index)
    return list(groups.values())


def _in_brief(names: Iterable[str]) -> str:
    """The names, with `*` for the number of a layer."""
    return ", ".join(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name) for name in names))
