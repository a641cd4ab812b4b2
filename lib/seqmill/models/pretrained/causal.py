"""What all uses of a causal language model share, and its state after a batch of prompts."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import caches_in, transformers, without_looking_at_masks
from seqmill.data.pretrained.tokens import AS_SPELLED
from seqmill.models.hardware.devices import device_of, is_gpu, to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import PretrainedModel, padded, text_inputs

Row = tuple[np.ndarray, np.ndarray]
"""Input tokens, and the labels of the last of them."""


class CausalModel(PretrainedModel):
    def __init__(self, pretrained: Pretrained, settings: Any) -> None:
        pretrained.change_config(settings.model.config)
        network, new = pretrained.network(transformers.AutoModelForCausalLM)
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.preprocessors = pretrained.tokenizer, [pretrained.tokenizer]
        self.last_position = pretrained.most_tokens and pretrained.most_tokens - 1
        # Any other model would count the padding before a prompt as positions, or read it.
        self.skips_padding = {"attention_mask", "position_ids"} <= set(
            inspect.signature(network.forward).parameters
        )

    @abstractmethod
    def rows_of(self, example: Example) -> Iterator[Row]:
        """What the network reads of an example, and what it predicts."""

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        return self.decoded_both_ways()

    def line_ends(self) -> list[int]:
        """The tokens that hold a newline."""
        tokens = [[token] for token in range(len(self.tokenizer))]
        texts = self.tokenizer.batch_decode(tokens, **AS_SPELLED)
        return [token for token, text in enumerate(texts) if "\n" in text]

    def call_at(self, places: Tensor, **inputs: Any) -> Any:
        """A forward pass whose logits are only those at `places` [N] of the flattened [rows,
        tokens], as [1, N, vocabulary]. Logits take most of the memory, and much of the time."""

        def keep_places(layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
            return given[0].flatten(0, 1)[places][None]

        with self.network.get_output_embeddings().register_forward_pre_hook(keep_places):
            return self.call(**inputs)

    def nats(self, inputs: Tensor, places: Tensor, labels: Tensor) -> Tensor:
        """[N], for a `batch_of`. No mask is needed, as no token sees the padding that follows."""
        logits = self.call_at(places, input_ids=inputs, use_cache=False).logits[0].float()
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def collate(self, examples: Sequence[Example]) -> Any:
        return batch_of([row for example in examples for row in self.rows_of(example)])

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        nats = self.nats(*batch)
        return Loss(nats.sum(), len(nats))

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        rows_of_examples = [list(self.rows_of(example)) for example in examples]
        rows = [row for own in rows_of_examples for row in own]
        size, found = len(rows_of_examples), [np.zeros(0)]
        for first in range(0, len(rows), size):  # A long example's rows go in turn.
            batch = to_device(batch_of(rows[first : first + size]), device_of(self))
            found.append(-self.nats(*batch).cpu().numpy())
        counts = [sum(len(labels) for _, labels in own) for own in rows_of_examples]
        return np.split(np.concatenate(found), np.cumsum(counts)[:-1])


def batch_of(rows: Sequence[Row]) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs [rows, longest], the places [N] that have a label, and those labels [N]."""
    inputs = padded([tokens for tokens, _ in rows], 0)
    ends = [row * inputs.shape[1] + len(tokens) for row, (tokens, _) in enumerate(rows)]
    places = [
        np.arange(end - len(labels), end) for end, (_, labels) in zip(ends, rows, strict=True)
    ]
    labels = np.concatenate([labels for _, labels in rows])
    return inputs, torch.from_numpy(np.concatenate(places)), torch.from_numpy(labels).long()


class Context:
    """What a model has read in each row of a batch, with its cache of keys and values."""

    logits: Tensor
    """[rows, vocabulary], for the next token."""

    def __init__(self, model: CausalModel) -> None:
        self._model, self._caches = model, dict[str, Any]()
        self._tokens = self._mask = torch.zeros(1, 0, dtype=torch.long, device=device_of(model))
        self._is_padded = False

    @property
    def has_full_attention(self) -> bool:
        """Whether every layer keeps all tokens. A sliding window would count padding between two
        `read`s, and a recurrent state would take it in."""
        layers = [
            layer for cache in self._caches.values() for layer in getattr(cache, "layers", [0])
        ]
        return bool(layers) and all(type(each) is transformers.DynamicLayer for each in layers)

    def read_rows(self, rows: Sequence[np.ndarray]) -> Self:
        """Go on from one row to several, which are padded on the left."""
        device = self._mask.device
        self.keep(torch.zeros(len(rows), dtype=torch.long, device=device))
        self._is_padded = len(set(map(len, rows))) > 1
        return self.read(*to_device(text_inputs(rows, 0, "left"), device).values())

    def read(self, tokens: Tensor, mask: Tensor | None = None) -> Self:
        """Read `tokens` [rows, new]."""
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        self._mask = torch.cat([self._mask, torch.ones_like(tokens) if mask is None else mask], 1)
        inputs = {"input_ids": tokens if self._caches else self._tokens}
        rows, width = inputs["input_ids"].shape
        if self._is_padded or (is_gpu(tokens) and self._model.skips_padding):
            # A row that has ended may be computed on, and must not pass the last position.
            positions = (self._mask.cumsum(1) - 1).clamp(0, self._model.last_position)[:, -width:]
            inputs |= {"attention_mask": self._mask, "position_ids": positions}
        last = torch.arange(width - 1, rows * width, width, device=tokens.device)
        with without_looking_at_masks(is_gpu(tokens)):
            output = self._model.call_at(last, **inputs, **self._caches, use_cache=True)
        self._caches, self.logits = caches_in(output), output.logits[0].float()
        return self

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows, each as often as it is listed."""
        self._tokens, self._mask = self._tokens[rows], self._mask[rows]
        for cache in self._caches.values():
            cache.reorder_cache(rows)

    def branch(self) -> Self:
        """A copy that reads on by itself."""
        # Keys and values are replaced and never written to, so the copy may share them.
        caches = self._caches.values() if self.has_full_attention else ()
        shared = (each for c in caches for layer in c.layers for each in (layer.keys, layer.values))
        other = copy(self)
        other._caches = deepcopy(self._caches, {id(each): each for each in shared})
        return other
